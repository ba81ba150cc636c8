"""What stands between a new version and being current. A gate refuses the job, or holds the version back."""

from collections.abc import Sequence

from pca_ops.lifecycle.history import History
from pca_ops.model import Model
from pca_ops.spec.errors import UserError, listing

# Windows of one schedule differ in length by up to this: February against March, or a day when clocks change.
SAME_LENGTH = 0.85


def check_takeover(current: Model, features: Sequence[str], source: str) -> None:
    """For a version from another source: it is a refit only if it has half of the current one's features."""
    ours = {name.casefold() for name in features}
    absent = [name for name in current.features if name.casefold() not in ours]
    if 2 * len(absent) > len(current.features):
        raise UserError(
            f"Model {current.name!r} was fitted on {current.source}, and {source} lacks {len(absent):,} of its "
            f"{len(current.features):,} features ({listing(absent, 4)}). Every job that scores with it would get an "
            "unrelated model, so nothing was changed. Choose another model_name, or set force to take this one over."
        )


def check_promotion(history: History, name: str, number: int) -> None:
    """An old candidate must not displace a newer model by oversight. A rollback is never one."""
    version = history.versions[number]
    if history.current and number not in history.promoted and history.current_is_later_than(version.window_end):
        raise UserError(
            f"Version {number} of model {name!r} was fitted on a window that ends at {version.end}, and the current "
            f"version {history.current} on a later one, to {history.versions[history.current].end}. "
            "Nothing was changed. Fit a new candidate, or set force to promote this one all the same."
        )


def too_few_rows(new: Model, current: Model, min_row_ratio: float) -> str | None:
    """For a refit of the same source. A whole source that has shrunk is an error; a window may just be quiet."""
    if new.n_rows / current.n_rows >= min_row_ratio:
        return None
    cause = (
        f"{new.n_rows:,} rows, and version {current.version} on {current.n_rows:,}: "
        f"fewer than min_row_ratio={min_row_ratio:g} allows."
    )
    if not new.window:
        raise UserError(
            f"This refit of {new.source} would rest on {cause} Nothing was changed. "
            "Check that the source is fully loaded, or set min_row_ratio=0 if it has rightly shrunk."
        )
    if current.window and new.window.length / current.window.length >= SAME_LENGTH:
        return f"Version {new.version} rests on {cause} Promote it if that is right, or set min_row_ratio=0."
    return None


def too_different(new: Model, similarity: float | None, min_similarity: float | None) -> str | None:
    """For a refit. It has no `similarity` when it shares no group and feature with the current version."""
    if min_similarity is None or (similarity or 0) >= min_similarity:
        return None
    return (
        f"A component of version {new.version} has a similarity of {similarity or 0:.4g} to the current version's, "
        f"below min_similarity={min_similarity:g}. Promote it if the change is real."
    )
