"""A user's query, made safe to wrap: parameters bound, and no trailing semicolon or comment."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import Any, Literal

from pca_ops.spec.errors import UserError, suggestion

Part = tuple[Literal["string", "parameter", "end", "other"], str]

# sqlglot's names for the databases that SQLAlchemy or an ADBC driver calls otherwise.
_DIALECTS = {"postgresql": "postgres", "mariadb": "mysql", "mssql": "tsql", "awsathena": "athena"}
# A colon that touches the end of a value is a path, a slice or an alias: payload[0]:temp, v[1:n], total:a + b.
_PARAMETER = re.compile(r"(?<![\w:)\]}]):[A-Za-z_]\w*")
_COMMENT = re.compile(r"/\*.*?\*/|\S[^\n]*", re.DOTALL)
_HINTS = ("/*+", "/*!")
_QUOTED = re.compile(r"""(?<=")[^"]+(?=")|(?<=')[^']+(?=')""")
SHORT_VALUE = 3  # characters; a value this short is likelier a word of the message, unless it is in quotes
STRETCH = 8  # characters in a row that a message shares with a value only by quoting it


@cache
def _tokenizer(dialect: str, backslash_escapes: bool) -> Callable[[], Any]:
    from sqlglot.dialects import Dialect  # a job on a table never needs it

    known = Dialect.get(_DIALECTS.get(dialect, dialect)) if dialect else None
    chosen = (known or Dialect["mysql" if backslash_escapes else "postgres"])()
    # Left alone, it would take all that follows a word such as SHOW for one string.
    base = chosen.tokenizer_class
    escapes = base.BYTE_STRING_ESCAPES  # which older releases don't hand down to a subclass
    tokenizer = type("Tokenizer", (base,), {"COMMANDS": set(), "BYTE_STRING_ESCAPES": escapes})
    return lambda: tokenizer(dialect=chosen)


def split(sql: str, dialect: str, backslash_escapes: bool) -> list[Part]:
    """The query's text in order, with a space for each comment."""
    from sqlglot.errors import TokenError

    try:
        return list(_parts(sql, _tokenizer(dialect, backslash_escapes)().tokenize(sql)))
    except TokenError:  # its message quotes the query
        raise UserError(
            "sql has a quote or a comment that is never closed, or a malformed literal. Correct it; "
            "a value that holds a quote is best passed in parameters."
        ) from None


def _parts(sql: str, tokens: Iterable[Any]) -> Iterator[Part]:
    done, after_quote = 0, False
    for token in tokens:
        kind, start, end = token.token_type.name, max(token.start, done), token.end + 1
        if start >= end:  # a parameter's name
            continue
        yield "other", _only_hints(sql[done:start])
        # After a quote, a colon follows a key, as in the struct {'a' :b}.
        if kind == "COLON" and not after_quote and (parameter := _PARAMETER.match(sql, start)):
            end = parameter.end()
            yield "parameter", parameter[0]
        else:
            yield "end" if kind == "SEMICOLON" else "string" if kind.endswith("STRING") else "other", sql[start:end]
        done, after_quote = end, sql[end - 1] in "'\"`"
    yield "other", _only_hints(sql[done:])


def _only_hints(gap: str) -> str:
    """What lies between two tokens, less the comments that mean nothing to the database."""
    comments = _COMMENT.findall(gap)
    hints = [comment for comment in comments if comment.startswith(_HINTS)]
    return gap if hints == comments else f" {' '.join(hints)} "


def bind(parts: Iterable[Part], parameters: Mapping[str, Any], literal: Callable[[Any], str]) -> str:
    """The query with each `:name` replaced by its value as a literal. A list fills an IN."""
    texts: list[str] = []
    ended = False
    for kind, text in parts:
        if kind == "end":
            ended = True
        elif ended and text.strip():
            raise UserError("sql holds more than one statement. Give one SELECT, and run the rest in another task.")
        elif kind == "parameter":
            before = next((each for each in reversed(texts) if each.strip()), "")
            texts.append(_value(text[1:], parameters, literal, bracketed=before in ("(", "[")))
        else:
            texts.append(text)
    return "".join(texts).strip()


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


def without_strings(parts: Iterable[Part]) -> str:
    """The query with no comments and no text values, which may be secrets."""
    texts = (re.sub(r"""(?s)[eE]?['"$].*""", "'…'", text) if kind == "string" else text for kind, text in parts)
    return " ".join("".join(texts).split()).rstrip("; ")


def without_values(message: str, parameters: Mapping[str, Any], literal: Callable[[Any], str]) -> str:
    """A database's message with `<:name>` wherever it shows a parameter's value, or a piece of one."""
    names = {
        spelling: f"<:{name}>"
        for name, value in parameters.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None and not isinstance(item, bool)
        for spelling in (str(item).strip(), literal(item).partition("'")[2][:-1].strip())  # as given, and as escaped
        if spelling
    }
    message = _without_stretches(message, names)
    for value, name in names.items():
        if SHORT_VALUE < len(value) < STRETCH and value in message:
            message = name.join(re.split(rf"(?<![\w:]){re.escape(value)}(?!\w)", message))

    def piece(quoted: re.Match) -> str:
        shown = quoted[0].casefold()
        is_word = re.compile(rf"(?<![^\W_]){re.escape(shown)}(?![^\W_])").search
        return next((name for value, name in names.items() if is_word(value.casefold())), quoted[0])

    return _QUOTED.sub(piece, message)


def _without_stretches(message: str, names: Mapping[str, str]) -> str:
    """A message may cut a long value short, or escape some of it in a way of its own."""
    stretches = {value[i : i + STRETCH]: name for value, name in names.items() for i in range(len(value) - STRETCH + 1)}
    shown, hidden_until = [], -1
    for i, character in enumerate(message):
        if name := stretches.get(message[i : i + STRETCH]):
            shown += [name] if i > hidden_until else []
            hidden_until = i + STRETCH
        elif i >= hidden_until:
            shown.append(character)
    return "".join(shown)
