"""How an argument is declared, and how a job's arguments are parsed."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

from pca_ops.spec import values
from pca_ops.spec.errors import ArgumentError, suggestion

Names = tuple[str, ...]


def argument(parse: values.Parser, help: str, default: Any = None, *, required: bool = False) -> Any:
    secret = parse in (values.database, values.bindings)
    metadata = {"parse": parse, "help": help, "required": required, "secret": secret}
    return field(default=default, metadata=metadata, repr=not secret)


@dataclass(frozen=True, kw_only=True)
class Spec:
    """A job's validated arguments. Build one with `parse`."""

    @classmethod
    def parse(cls, **given: Any) -> Self:
        known = {f.name: f.metadata for f in fields(cls)}
        parsed = {}
        for name, value in given.items():
            if name not in known:
                raise ArgumentError(f"This job takes no argument {name!r}. {suggestion(name, known)}")
            try:
                if not values.is_blank(value):
                    parsed[name] = known[name]["parse"](value)
            except ValueError as expected:
                shown = "" if known[name]["secret"] else f", not {value!r}"
                raise ArgumentError(f"{name} must be {expected}{shown}.") from None
        for name, about in known.items():
            if about["required"] and name not in parsed:
                raise ArgumentError(f"{name} is required. {about['help']}")
        spec = cls(**parsed)
        spec.validate()
        return spec

    def validate(self) -> None:
        """Check the arguments against each other. Each group calls the next."""


def forbid(condition: object, message: str) -> None:
    if condition:
        raise ArgumentError(message)
