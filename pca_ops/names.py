"""Names as users type them."""

from collections.abc import Collection

from pca_ops.errors import UserError, listing


def match(typed: str, names: Collection[str], what: str) -> str | None:
    """The name as typed, or else the only one that differs in letter case or outer spaces alone."""
    if typed in names:
        return typed
    loose = typed.strip().casefold()
    found = [name for name in names if name.strip().casefold() == loose]
    if len(found) > 1:
        raise UserError(f"{what}: {typed!r} could be any of {listing(found)}. Type it in its exact letter case.")
    return found[0] if found else None
