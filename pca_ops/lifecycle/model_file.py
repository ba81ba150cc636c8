"""One model version as JSON, to carry between registries. Its fields are those of the model's dataclasses.

Arrays are flat, with the last axis running fastest, and NaN is null. Doubles are written so that they read back
exactly. A mapping is a list of pairs, since its order matters and JSON tools may sort an object's keys.
"""

import hashlib
import json
import math
from dataclasses import fields, is_dataclass
from datetime import datetime
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from pca_ops.core import Floats, Ints
from pca_ops.lifecycle.soundness import Damaged, require, whole_model
from pca_ops.model import Model
from pca_ops.spec.arguments import Window
from pca_ops.spec.errors import UserError
from pca_ops.spec.values import instant

FORMAT, FORMAT_VERSION = "pca-ops model", 1  # raise it whenever a released field is added or changes its meaning
MAX_BYTES = 256 << 20
MAX_BRACKETS = 1_000_000  # a model has a few for each feature and group; each costs a hundred bytes to parse

TOO_LARGE = f"a model file may have at most {MAX_BYTES >> 20} MB"
_PARSED_AS: dict[Any, type] = {int: float, datetime: str}
_TOO_NESTED = "its lists are nested too deeply, or too many, for a model"


def dumps(model: Model) -> str:
    body = json.dumps(_encode(model), allow_nan=False)
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "sha256": _digest(_parse(body))}
    text = json.dumps(header).removesuffix("}") + f', "model": {body}}}\n'
    if len(text) > MAX_BYTES:
        raise UserError(f"This version takes {len(text) >> 20:,} MB, and {TOO_LARGE}. Copy it with save_model.")
    return text


def loads(content: str | bytes, where: str) -> Model:
    """`where` names the file in an error."""
    try:
        require(len(content) <= MAX_BYTES, f"it is too large: {TOO_LARGE}")
        text = content.decode(json.detect_encoding(content)) if isinstance(content, bytes) else content
        require(text.count("[") + text.count("{") <= MAX_BRACKETS, _TOO_NESTED)
        document = _parse(text.removeprefix("\ufeff"))
        require(isinstance(document, dict) and document.get("format") == FORMAT, "it is not a pca-ops model file")
        version = _decode(int, document.get("format_version"), "format_version")
        if version > FORMAT_VERSION:
            raise UserError(
                f"{where} has the newer format {version}, and this release of pca-ops reads formats up to "
                f"{FORMAT_VERSION}. Upgrade pca-ops; nothing was imported."
            )
        is_intact = version > 0 and document.get("sha256") == _digest(document.get("model"))
        require(is_intact, "it was damaged or edited, and no longer matches its checksum")
        return whole_model(_decode(Model, document["model"], "model"))
    except Damaged as error:
        cause = str(error)
    except RecursionError:
        cause = _TOO_NESTED
    except (json.JSONDecodeError, UnicodeError) as error:
        cause = f"it is damaged or cut short, and isn't valid JSON ({error})"
    raise UserError(f"{where} can't be imported: {cause}. Give a file just as export-model wrote it.")


def _parse(text: str) -> Any:
    return json.loads(text, parse_int=float)  # as tools rewrite 1.0 as 1


def _digest(parsed: Any) -> str:
    """Of the values, not the bytes, so that a file survives being re-indented or saved on Windows."""
    return hashlib.sha256(json.dumps(parsed, sort_keys=True).encode()).hexdigest()


def _encode(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: _encode(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, np.ndarray):
        return np.where(np.isnan(value), None, value.astype(object)).ravel().tolist()  # type: ignore[call-overload]
    if isinstance(value, dict | list | tuple):
        return [_encode(item) for item in (value.items() if isinstance(value, dict) else value)]
    return value.isoformat() if isinstance(value, datetime) else value


def _decode(hint: Any, value: Any, path: str) -> Any:
    """The value as the type that its field declares."""
    origin, parts, wrong = get_origin(hint), get_args(hint), f"{path} has a value of the wrong kind"
    if hint is Any or origin in (Union, UnionType):
        options = (str, float) if hint is Any else parts
        fitting = (option for option in options if type(value) is _PARSED_AS.get(option, option))
        return _decode(next(fitting, options[0]), value, path)
    if is_dataclass(hint):
        hints = get_type_hints(hint)
        require(isinstance(value, dict) and value.keys() <= hints.keys(), f"{path} has unknown fields")
        decoded = {name: _decode(hints[name], item, f"{path}.{name}") for name, item in value.items()}
        try:
            return hint(**decoded)  # type: ignore[operator]
        except TypeError:
            raise Damaged(f"{path} lacks a field") from None
    if hint in (Floats, Ints):
        require(isinstance(value, list) and set(map(type, value)) <= {float, NoneType}, wrong)
        return np.array(value, float) if hint == Floats else np.array([_decode(int, v, path) for v in value], np.int64)
    if hint is Window:
        bounds = _decode(list[datetime], value, path)
        require(len(bounds) == 2 and bounds[0] < bounds[1], wrong)
        return Window(*bounds)
    if origin in (list, tuple, dict):
        require(isinstance(value, list), wrong)
        if origin is not dict:
            return origin(_decode(parts[0], item, path) for item in value)
        require(all(isinstance(pair, list) and len(pair) == 2 for pair in value), wrong)
        return {_decode(parts[0], key, path): _decode(parts[1], item, path) for key, item in value}
    return _scalar(hint, value, wrong)


def _scalar(hint: type, value: Any, wrong: str) -> Any:
    require(type(value) is _PARSED_AS.get(hint, hint), wrong)
    if hint is int:
        require(value.is_integer() and abs(value) < 2**53, wrong)
        return int(value)
    if hint is datetime:
        try:
            return instant(value)
        except ValueError:
            raise Damaged(wrong) from None
    require(hint is not float or math.isfinite(value), wrong)
    require(hint is not str or value.encode(errors="replace").decode() == value, wrong)  # half a surrogate pair
    return value
