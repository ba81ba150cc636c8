"""The moments and the calibration of each window of a rolling fit, as NumPy's own archive of plain arrays."""

import io
import json
from dataclasses import asdict
from typing import Any

import numpy as np

from pca_ops.core.moments import Moments
from pca_ops.fitting.calibration import Evidence
from pca_ops.registry import Registry
from pca_ops.spec.arguments import Window
from pca_ops.steps.layout import Layout
from pca_ops.steps.summary import Summary

TABLE = "_pca_window_moments"
MAX_RATIOS = 10_000  # of a window's held-out statistics
PART_BYTES = 2 << 20  # well inside any server's largest packet


def stored(registry: Registry, model_name: str) -> list[Window]:
    rows = registry.select(TABLE, ["window_start", "window_end"], model_name=model_name, part=0)
    return sorted(Window(*row.values()) for row in rows)


def pack(summary: Summary, evidence: Evidence | None, terms: dict[str, Any]) -> bytes:
    """`terms` are the settings that two windows must share to be merged."""
    header = {"layout": asdict(summary.layout), "groups": list(summary.groups), "terms": terms}
    arrays: dict[str, Any] = summary.moments.take(slice(len(summary.groups))).arrays()
    if evidence:
        header["evidence"] = {"keys": evidence.keys, "envelopes": list(evidence.envelopes)}
        some = slice(None, None, len(evidence.codes) // MAX_RATIOS + 1)
        arrays |= {
            "codes": evidence.codes[some],
            "ratios": evidence.ratios[:, some],
            "further": evidence.held_out_ratio,
        }
        arrays |= {f"envelope {i}": envelope for i, envelope in enumerate(evidence.envelopes.values())}
    archive = io.BytesIO()
    np.savez(archive, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    return archive.getvalue()


def save(registry: Registry, model_name: str, window: Window, packed: bytes) -> None:
    delete(registry, model_name, window)
    for part, first in enumerate(range(0, len(packed), PART_BYTES)):
        registry.insert_row(
            TABLE,
            model_name=model_name,
            window_start=window.start,
            window_end=window.end,
            part=part,
            moments=packed[first : first + PART_BYTES],
        )


def load(registry: Registry, model_name: str, window: Window) -> tuple[Summary, Evidence | None, dict[str, Any]]:
    rows = registry.select(TABLE, ["part", "moments"], model_name=model_name, window_start=window.start)
    packed = b"".join(row["moments"] for row in sorted(rows, key=lambda row: row["part"]))
    arrays = dict(np.load(io.BytesIO(packed), allow_pickle=False))
    header = json.loads(arrays.pop("header").tobytes())
    groups = {key: i for i, key in enumerate(header["groups"])}
    evidence = None
    if about := header.get("evidence"):
        envelopes = {key: arrays.pop(f"envelope {i}") for i, key in enumerate(about["envelopes"])}
        evidence = Evidence(about["keys"], arrays.pop("codes"), arrays.pop("ratios"), arrays.pop("further"), envelopes)
    return Summary(Layout(**header["layout"]), groups, Moments(**arrays)), evidence, header["terms"]


def delete(registry: Registry, model_name: str, window: Window) -> None:
    registry.delete(TABLE, model_name=model_name, window_start=window.start)
