"""A user's query, made safe to wrap: parameters bound, and no trailing semicolon or comment."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pca_ops.errors import UserError, suggestion

# sqlalchemy.text() won't do: it also finds ":name" inside strings and comments, and misreads ":name::date".
_TOKENS = r"""
    (?P<comment> --[^\n]* | /\*(?![+!]).*?\*/ {hash_comment})
  | (?P<string> {string} | (?<![\w$])(?P<tag>\$(?:[A-Za-z_]\w*)?\$).*?(?P=tag))
  | (?P<name> "[^"]*" | `[^`]*`)
  | (?P<parameter> (?<![:\w]):[A-Za-z_]\w*)
  | (?P<end> ;)
  | (?P<other> \w+ | .)
"""
_FLAGS = re.VERBOSE | re.DOTALL
_ESCAPED = r"'(?:[^'\\]|\\.)*'"
_ANSI = re.compile(_TOKENS.format(string=rf"[eE]{_ESCAPED} | '[^']*'", hash_comment=""), _FLAGS)
_MYSQL = re.compile(_TOKENS.format(string=rf'{_ESCAPED} | "(?:[^"\\]|\\.)*"', hash_comment=r"| \#[^\n]*"), _FLAGS)


def _tokens(sql: str, backslash_escapes: bool) -> Iterator[tuple[str, str]]:
    for token in (_MYSQL if backslash_escapes else _ANSI).finditer(sql):
        yield ("other", " ") if token["comment"] else (str(token.lastgroup), token[0])


def bind(sql: str, parameters: Mapping[str, Any], literal: Callable[[Any], str], backslash_escapes: bool) -> str:
    """The query with each `:name` replaced by its value as a literal. A list fills an IN."""
    parts: list[str] = []
    ended = False
    for kind, text in _tokens(sql, backslash_escapes):
        if kind == "end":
            ended = True
        elif ended and text.strip():
            raise UserError("sql holds more than one statement. Give one SELECT, and run the rest in another task.")
        elif kind == "parameter":
            before = next((part for part in reversed(parts) if part.strip()), "")
            is_key = before[-1:] in ("'", '"')  # as in the struct {'a':b}
            parts.append(text if is_key else _value(text[1:], parameters, literal, bracketed=before in ("(", "[")))
        else:
            parts.append(text)
    return "".join(parts).strip()


def _value(name: str, parameters: Mapping[str, Any], literal: Callable[[Any], str], *, bracketed: bool) -> str:
    if name not in parameters:
        hint = suggestion(name, parameters) if parameters else f'Pass parameters={{"{name}": ...}}.'
        raise UserError(f"sql uses :{name}, but parameters has no such value. {hint}")
    value = parameters[name]
    if not isinstance(value, list):
        return literal(value)
    if not value:
        raise UserError(f"The list for :{name} in parameters is empty, and SQL has no empty list. Give it a value.")
    items = ", ".join(map(literal, value))
    return items if bracketed else f"({items})"


def without_strings(sql: str, backslash_escapes: bool) -> str:
    """The query with no comments and no text values, which may be secrets."""
    masked = "".join("'…'" if kind == "string" else text for kind, text in _tokens(sql, backslash_escapes))
    return " ".join(masked.split()).rstrip("; ")
