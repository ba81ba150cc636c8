"""How many of a sentence's nearest neighbours survive PCA, on real embeddings in pgvector.

    pip install onnxruntime 'tokenizers<1' huggingface_hub
    python -m benchmarks.recall

The sentences come from the docstrings of Python's standard library, and are embedded with all-MiniLM-L6-v2
(sentence-transformers, Apache 2.0), which is downloaded from huggingface.co. None of this is a dependency of pca-ops.
"""

import ast
import re
import sysconfig
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from tests.support import databases, servers

MODEL = "Xenova/all-MiniLM-L6-v2"
N_SENTENCES, N_QUERIES, NEIGHBOURS, SHORTLIST = 10_000, 200, 10, 100

NEAREST = """
SELECT id FROM scores WHERE id <> {id}
ORDER BY scores <-> (SELECT scores FROM scores WHERE id = {id}) LIMIT {count}"""
RERANKED = """
SELECT id FROM source WHERE id IN ({shortlist})
ORDER BY embedding <-> (SELECT embedding FROM source WHERE id = {id}) LIMIT {count}"""


def sentences():
    library, found = Path(sysconfig.get_path("stdlib")), set()
    for path in library.rglob("*.py"):
        if not {"test", "tests", "site-packages"} & set(path.relative_to(library).parts):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                    found.update(re.split(r"(?<=\.) ", " ".join((ast.get_docstring(node) or "").split())))
    return np.random.default_rng(0).permutation(sorted(s for s in found if 30 < len(s) < 200))[:N_SENTENCES].tolist()


def embed(texts):
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    for first in range(0, len(texts), 64):
        encoded = tokenizer.encode_batch(texts[first : first + 64])
        ids, mask = (np.array([getattr(each, part) for each in encoded]) for part in ("ids", "attention_mask"))
        tokens = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        pooled = (tokens * mask[:, :, None]).sum(axis=1)
        yield from pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def main():
    vectors = np.array(list(embed(sorted(sentences(), key=len))))
    queries = np.random.default_rng(1).choice(len(vectors), N_QUERIES, replace=False)
    truth = {i: set(np.argsort(-(vectors @ vectors[i]))[: NEIGHBOURS + 1].tolist()) - {i} for i in queries}
    with servers.postgres(with_pgvector=True) as (url, _):
        db = databases.on_server("postgresql", url)
        db.execute("CREATE EXTENSION vector", "CREATE TABLE source (id int PRIMARY KEY, embedding vector(384))")
        with db.cursor() as cursor, cursor.copy("COPY source FROM STDIN") as copy:
            for i, vector in enumerate(vectors):
                copy.write_row([i, str(vector.tolist())])

        def recall(query):
            return np.mean([len(truth[i] & {found for (found,) in db.query(query(i))}) / NEIGHBOURS for i in queries])

        print(f"{len(vectors):,} sentences\n| Components | Variance kept | Recall@10 | After reranking {SHORTLIST} |")
        for k in (32, 64, 128):
            result = db.run("fit_transform", n_components=k, scores_as="array")
            plain = recall(lambda i: NEAREST.format(id=i, count=NEIGHBOURS))
            reranked = recall(
                lambda i: RERANKED.format(id=i, count=NEIGHBOURS, shortlist=NEAREST.format(id=i, count=SHORTLIST))
            )
            print(f"| {k} | {result.explained_variance_ratio:.0%} | {plain:.2f} | {reranked:.3f} |", flush=True)
            db.execute("DROP TABLE scores")  # a vector column has one length


if __name__ == "__main__":
    main()
