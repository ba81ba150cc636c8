"""What users run today, as a program: python -m benchmarks.peers stock|tuned JOB ARGUMENTS_AS_JSON.

Each imports only what its job needs, holds the whole table in memory, and checks nothing.
"""

import json
import sys

import numpy as np


def query_of(job):
    sql = job.get("sql") or f"SELECT * FROM {job['source_table']}"
    if "window_start" in job:
        sql += f" WHERE seen >= '{job['window_start']}' AND seen < '{job['window_end']}'"
    return sql


def stock(_, job):
    """pandas.read_sql, scikit-learn and to_sql."""
    import pandas as pd
    import sqlalchemy as sa
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import StandardScaler

    engine = sa.create_engine(job["url"].replace("mysql:", "mysql+pymysql:"))
    frame = pd.read_sql(query_of(job), engine)
    z = StandardScaler().fit_transform(frame.drop(columns="id")) * np.sqrt(1 - 1 / len(frame))
    pca = PCA(job["n_components"])
    scores = pca.fit_transform(z)
    out = pd.DataFrame({"id": frame["id"]} | {f"pc_{i + 1}": column for i, column in enumerate(scores.T)})
    out["hotelling_t2"] = (scores**2 / pca.explained_variance_).sum(axis=1)
    out["spe"] = ((z - pca.inverse_transform(scores)) ** 2).sum(axis=1)
    out.to_sql(job["destination_table"], engine, index=False)
    return pca.explained_variance_ratio_.sum()


def tuned(name, job):
    """connectorx on two partitions or DuckDB's Arrow, scikit-learn in place, and a bulk load."""
    import pyarrow as pa

    table, write = (duckdb_table if job["url"].startswith("duckdb") else connectorx_table)(job)
    x = matrix_of(table)
    out = {key: table[key] for key in job["key_columns"]}
    complete = None
    if any(column.null_count for column in table.columns):
        complete = ~np.isnan(x).any(axis=1)
        x = x[complete]
    if "group_by" in job:
        share, figures = by_group(table, x, job)
    elif "categorical_columns" in job:
        share, figures = famd(table, job)
    else:
        if name.startswith("fit"):
            model = fit(x, job, table["w"].to_numpy() if "weight_column" in job else None)
            np.savez(job["model_file"], **model)
        else:
            model = np.load(job["model_file"])
            x -= model["mean"]
            x /= model["scale"]
        share, figures = model["share"], {} if name == "fit" else apply(name, model, x, job)
    if "destination_table" in job:
        if complete is not None:
            places = pa.array(np.cumsum(complete) - 1, mask=~complete)
            figures = {column: pa.array(values).take(places) for column, values in figures.items()}
        write(pa.table(out | figures))
    return share


def duckdb_table(job):
    import duckdb

    connection = duckdb.connect(job["url"].removeprefix("duckdb:///"))

    def write(results):
        connection.register("results", results)
        connection.execute(f"CREATE TABLE {job['destination_table']} AS FROM results")
        connection.close()

    return connection.sql(query_of(job)).to_arrow_table(), write


def connectorx_table(job):
    import connectorx

    url, sql = job["url"], query_of(job)
    if job["key_is_uuid"]:
        halves = [f"SELECT * FROM ({sql}) t WHERE id {test} '8{'0' * 31}'" for test in ("<", ">=")]
        table = connectorx.read_sql(url, halves, return_type="arrow")
    else:
        table = connectorx.read_sql(
            url.replace(":////", ":///"), sql, partition_on="id", partition_num=2, return_type="arrow"
        )

    def write(results):
        if url.startswith("sqlite"):
            from adbc_driver_sqlite import dbapi
        else:
            from adbc_driver_postgresql import dbapi
        with dbapi.connect(url.removeprefix("sqlite:///")) as connection, connection.cursor() as cursor:
            cursor.adbc_ingest(job["destination_table"], results)
            connection.commit()

    return table, write


def matrix_of(table):
    import pyarrow as pa

    if "e" in table.column_names:
        parts = [chunk.flatten().to_numpy().reshape(len(chunk), -1) for chunk in table["e"].chunks if len(chunk)]
        return np.concatenate(parts, dtype=float)
    names = [name for name in table.column_names if name.startswith("x")]
    x = np.empty((len(names), len(table)))
    for row, name in zip(x, names, strict=True):
        np.concatenate([c.to_numpy(zero_copy_only=False) for c in table[name].cast(pa.float64()).chunks], out=row)
    return x.T


def fit(x, job, weights=None):
    """Standardises x in place."""
    n, count = len(x), job["n_components"]
    weights = None if weights is None else weights / weights.mean()
    mean = x.mean(axis=0) if weights is None else weights @ x / n
    x -= mean
    scale = np.ones(x.shape[1])
    if job["standardize"]:
        squares = np.einsum("ij,ij->j", x, x) if weights is None else np.einsum("i,ij,ij->j", weights, x, x)
        x /= (scale := np.sqrt(squares / (n - 1)))
    if weights is None:
        from sklearn.decomposition import PCA

        solver = "covariance_eigh" if n > x.shape[1] else "full"
        pca = PCA(None if count == "kaiser" else count, svd_solver=solver, copy=solver == "full").fit(x)
        values, axes, shares = pca.explained_variance_, pca.components_, pca.explained_variance_ratio_
    else:  # scikit-learn has no weighted PCA
        values, vectors = np.linalg.eigh((x.T * weights) @ x / (n - 1))
        values, axes, shares = values[::-1], vectors.T[::-1], values[::-1] / values.sum()
    k = {"kaiser": (values > 1).sum(), "mle": len(values)}.get(count, count)
    return {"mean": mean, "scale": scale, "axes": axes[:k], "values": values[:k], "share": shares[:k].sum()}


def apply(name, model, z, job):
    import pyarrow as pa

    axes, values = model["axes"], model["values"]
    y = axes @ z.T
    if name == "reconstruct":
        rebuilt = axes.T @ y * model["scale"][:, None] + model["mean"][:, None]
        return {f"x{j}": column for j, column in enumerate(rebuilt)}
    t2, spe = (1 / values) @ y**2, np.einsum("ij,ij->i", z, z) - np.einsum("ij,ij->j", y, y)
    figures = {"hotelling_t2": t2, "spe": spe}
    if name == "check_drift":
        return {"own": z.std(axis=0), "residual": (z.T - axes.T @ y).std(axis=1)}
    if job.get("limits"):
        figures["is_outlier"] = (t2 > np.quantile(t2, 0.99)) | (spe > np.quantile(spe, 0.99))
    if count := job.get("top_contributors"):
        worst = np.argsort(-((z - y.T @ axes) ** 2) / (1 - (axes**2).sum(axis=0)), axis=1)
        names = pa.array([f"x{j}" for j in range(z.shape[1])])
        figures |= {f"top_feature_{i + 1}": names.take(worst[:, i]) for i in range(count)}
    if job.get("rotation"):
        from statsmodels.multivariate.factor_rotation import rotate_factors

        loadings = axes.T * np.sqrt(values)
        turn = rotate_factors(loadings / np.linalg.norm(loadings, axis=1, keepdims=True), "varimax", tol=1e-8)[1]
        y = turn[:, np.argsort(-((loadings @ turn) ** 2).sum(axis=0))].T / np.sqrt(values) @ y
    elif job.get("whiten"):
        y /= np.sqrt(values)[:, None]
    if job.get("scores_as"):
        return figures | {"scores": pa.FixedSizeListArray.from_arrays(y.T.ravel(), len(y)).cast(pa.list_(pa.float64()))}
    return figures | {f"pc_{i + 1}": column for i, column in enumerate(y)}


def by_group(table, x, job):
    import sklearn

    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
    x, figures, share = np.ascontiguousarray(x), {}, 0
    for rows in table.select(["g"]).to_pandas().groupby("g").indices.values():
        model = fit(z := x[rows], job)
        share += model["share"] * len(rows) / len(x)
        for column, values in apply("transform", model, z, job).items():
            if column not in figures:
                figures[column] = np.empty(len(x))
            figures[column][rows] = values
    return share, figures | {"g": table["g"]}


def famd(table, job):
    import prince

    frame = table.drop(["id"]).to_pandas()
    model = prince.FAMD(n_components=job["n_components"], engine="scipy").fit(frame)
    y = model.row_coordinates(frame).to_numpy().T * np.sqrt(1 - 1 / len(frame))
    figures = {f"pc_{i + 1}": column for i, column in enumerate(y)} | {"hotelling_t2": (1 / model.eigenvalues_) @ y**2}
    return model.percentage_of_variance_.sum() / 100, figures


if __name__ == "__main__":
    peer, job_name, arguments = sys.argv[1:]
    kept = {"stock": stock, "tuned": tuned}[peer](job_name, json.loads(arguments))
    print(json.dumps({"explained_variance_ratio": float(kept)}))
