"""The files that a job's `input` and `output` name."""

from pathlib import Path
from typing import IO, Any

from pca_ops.spec.errors import UserError


def read(source: str | IO[Any], most: int) -> str | bytes:
    """No more than `most` bytes, however large the file."""
    try:
        if not isinstance(source, str):
            return source.read(most)
        with Path(source).expanduser().open("rb") as file:
            return file.read(most)
    except OSError as error:
        shown = source[:200] if isinstance(source, str) else "the open file"
        raise UserError(f"input: {shown} can't be read ({error.strerror}). Give the path of a file.") from None


def write(path: str, text: str) -> None:
    try:
        Path(path).expanduser().write_text(text, encoding="utf-8")
    except OSError as error:
        raise UserError(f"output: {path} can't be written ({error.strerror}). Give another path.") from None
