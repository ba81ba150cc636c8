"""The moments of each window of a rolling fit, as NumPy's own archive of plain arrays."""

import io
import json
from dataclasses import asdict
from typing import Any

import numpy as np

from pca_ops.core.moments import Moments
from pca_ops.registry import Registry
from pca_ops.spec.arguments import Window
from pca_ops.steps.layout import Layout
from pca_ops.steps.summary import Summary

TABLE = "_pca_window_moments"
PART_BYTES = 2 << 20  # well inside any server's largest packet


def stored(registry: Registry, model_name: str) -> list[Window]:
    rows = registry.select(TABLE, ["window_start", "window_end"], model_name=model_name, part=0)
    return sorted(Window(*row.values()) for row in rows)


def pack(summary: Summary, terms: dict[str, Any]) -> bytes:
    """`terms` are the settings that two windows must share to be merged."""
    header = {"layout": asdict(summary.layout), "groups": list(summary.groups), "terms": terms}
    arrays: dict[str, Any] = summary.moments.take(slice(len(summary.groups))).arrays()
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


def load(registry: Registry, model_name: str, window: Window) -> tuple[Summary, dict[str, Any]]:
    rows = registry.select(TABLE, ["part", "moments"], model_name=model_name, window_start=window.start)
    packed = b"".join(row["moments"] for row in sorted(rows, key=lambda row: row["part"]))
    arrays = dict(np.load(io.BytesIO(packed), allow_pickle=False))
    header = json.loads(arrays.pop("header").tobytes())
    groups = {key: i for i, key in enumerate(header["groups"])}
    return Summary(Layout(**header["layout"]), groups, Moments(**arrays)), header["terms"]


def delete(registry: Registry, model_name: str, window: Window) -> None:
    registry.delete(TABLE, model_name=model_name, window_start=window.start)
