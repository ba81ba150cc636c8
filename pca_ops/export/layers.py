"""A calculation as nested SELECTs, so that each value is computed once."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pca_ops.engines.dialect import Dialect
from pca_ops.engines.schema import Column


class Layer(NamedTuple):
    """Named values, computed once for each row from those of the layers below."""

    values: Mapping[str, str]
    passes_on: Sequence[str] = ()  # from below, for the layers above


def select(
    sql: Dialect, source: str, copied: Mapping[str, Column], layers: Sequence[Layer], final: Mapping[str, str]
) -> str:
    """One SELECT of the `copied` columns of the source, then the `final` values."""
    aliases = [f"pca_c{i}" for i in range(len(copied))]
    below, taken = (
        f"{source} src",
        [f"{sql.field(c)} AS {a}" for c, a in zip(copied.values(), aliases, strict=True)],
    )
    for depth, layer in enumerate(layers):
        listed = _listed([*taken, *layer.passes_on], layer.values)
        below = f"(\nSELECT {listed}\nFROM {below}{sql.expressions.fence}\n) pca_{depth}"
        taken = aliases
    shown = [f"{alias} AS {sql.quote(name)}" for alias, name in zip(aliases, copied, strict=True)]
    return f"SELECT {_listed(shown, final)}\nFROM {below}"


def _listed(plain: Sequence[str], named: Mapping[str, str]) -> str:
    return ",\n  ".join([*plain, *(f"{expression} AS {name}" for name, expression in named.items())])
