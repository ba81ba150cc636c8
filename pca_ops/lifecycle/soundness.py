"""Whether a model from outside hangs together, so that the registry never holds one that a job can't use."""

import math
from dataclasses import asdict, fields, replace

import numpy as np

from pca_ops.core import transforms
from pca_ops.core.decomposition import Components
from pca_ops.model import Model
from pca_ops.spec.errors import UserError
from pca_ops.spec.modelling import MissingValues, Modelling
from pca_ops.steps.layout import Layout
from pca_ops.steps.summary import check_size


class Damaged(Exception):
    """With the cause, as a clause."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Damaged(otherwise)


def whole_model(model: Model) -> Model:
    """The model with its flat arrays in shape, once all its parts are known to agree."""
    layout, keys = model.layout, model.group_keys
    lengths = [1 if length is None else length for length in layout.numbers.values()]
    lengths += map(len, layout.levels.values())
    require(lengths and min(lengths) > 0, "it has a column with no features, or no columns")
    require(keys and len(set(keys)) == len(keys) and (layout.group_by or keys == [""]), "its groups don't add up")
    counts = model.components.n_components
    require(len(counts) and counts.min() > 0 and counts.max() <= sum(lengths), "its counts of components are wrong")
    sizes = {"g": len(keys), "p": sum(lengths), "k": int(counts.max()), "u": len(layout.supplementary)}
    components = _shaped(model.components, sizes)
    require(components.supplementary is not None or not layout.supplementary, "its supplementary figures are missing")
    _check_values(components)
    _check_layout(layout)
    require(
        "\0" not in "".join([model.source, *keys, *layout.feature_names, *layout.supplementary]),
        "it holds a NUL character",
    )
    try:
        check_size(layout)
        Modelling.parse(**asdict(model.settings), component_names=layout.component_names)
        require(MissingValues.parse(on_missing=model.on_missing).on_missing == model.on_missing, "on_missing is wrong")
    except UserError as error:
        raise Damaged(str(error).rstrip(".")) from None
    return replace(model, components=components)


def _shaped(components: Components, sizes: dict[str, int]) -> Components:
    arrays = {}
    for field in fields(components):
        if (array := getattr(components, field.name)) is None:
            continue
        axes = field.metadata["axes"]
        known = math.prod(sizes.get(axis, 1) for axis in axes)
        # An axis that the model doesn't size takes its length from the first array that has it.
        shape = [sizes.setdefault(axis, max(array.size // max(known, 1), 1)) for axis in axes]
        require(array.size == math.prod(shape), f"{field.name} has {array.size:,} values, not {math.prod(shape):,}")
        may_be_absent = field.metadata["may_be_nan"]
        require((np.isfinite(array) | (np.isnan(array) & may_be_absent)).all(), f"{field.name} lacks a number")
        arrays[field.name] = array.reshape(shape)
    return replace(components, **arrays)


def _check_values(c: Components) -> None:
    require((c.n_rows >= 2).all() and (c.rank >= 0).all(), "it rests on fewer than two rows")
    require((c.scale > 0).all(), "a feature's scale is not positive")
    variances = (c.variance, c.residual_variance, c.eigenvalue, c.explained_variance)
    require(all((each >= 0).all() for each in variances) and c.variance.any(axis=1).all(), "its variances are wrong")


def _check_layout(layout: Layout) -> None:
    require(layout.transforms.keys() <= set(layout.number_names), "it transforms a feature that it doesn't have")
    require(all(map(transforms.is_valid, layout.transforms.values())), "it has an unknown or incomplete transform")
