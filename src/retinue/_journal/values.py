"""Turning users' values into what a journal can hold: valid Unicode, JSON and files."""

import math
import re
from collections import UserString
from collections.abc import Iterable, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any, NamedTuple

from msgspec import Struct, json, to_builtins

from .._errors import InvalidInput, RetinueError
from .._messages import File, encodable

MAX_DEPTH = 100

# Libraries' errors quote the URL or the connection string that they failed on.
_SECRET = (
    r"(?i)(?<=://)[^\s/]+(?=@)"
    r"|(?P<name>(?:password|passwd|pwd|secret|token|signature|[?&_-]key|apikey|[?&]sig)=)"
    r"[^\s&;'\"]+"
)


def jsonable(value: Any, files: list[File] | None = None, depth: int = 0) -> Any:
    """A JSON copy of a value. A file in it becomes its path, and is added to `files`."""
    kind = type(value)
    if kind is str:
        return encodable(value)
    if value is None or kind is int or kind is bool:
        return value
    if kind is float:
        return value if math.isfinite(value) else str(value)
    if depth > MAX_DEPTH:
        raise ValueError(f"it holds itself, or is nested more than {MAX_DEPTH} deep")
    if kind is dict or isinstance(value, Mapping):
        return {_key(k): jsonable(v, files, depth + 1) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item, files, depth + 1) for item in value]
    if isinstance(value, set | frozenset):  # Its own order differs from process to process.
        items = [jsonable(item, files, depth + 1) for item in value]
        return sorted(items, key=None if all(type(item) is int for item in items) else as_text)
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")

    def unknown(item: Any) -> Any:
        if isinstance(item, File):
            (files if files is not None else []).append(item)
            return item.path
        return _contents(item)

    from pydantic_core import to_jsonable_python

    if isinstance(value, Struct):
        return jsonable(to_builtins(value, enc_hook=unknown), files, depth + 1)
    plain = to_jsonable_python(value, fallback=unknown, by_alias=True, bytes_mode="base64")
    return jsonable(plain, files, depth + 1)


def _key(key: Any) -> str:
    return key if type(key) is str and key.isascii() else as_text(jsonable(key))


def _contents(item: Any) -> Any:
    """What an object of another library holds. Its `repr` would be cut to fit a screen."""
    if isinstance(item, type):
        return repr(item)
    if hasattr(item, "iloc"):
        return _pandas_contents(item)
    for method in ("to_dicts", "to_pylist", "tolist", "to_list", "_asdict"):
        if callable(export := getattr(item, method, None)):  # polars, Arrow, NumPy, SQLAlchemy
            return export()
    if hasattr(type(item), "values_list") and isinstance(item, Iterable):  # Django's QuerySet
        return list(item)
    if hasattr(item, "keys") and hasattr(item, "__getitem__"):  # a database's row
        return dict(item)
    if isinstance(item, Sequence | Set | ValuesView) and not isinstance(item, UserString | range):
        return list(item)
    return str(item) if repr(item) == object.__repr__(item) else repr(item)


def _pandas_contents(table: Any) -> Any:
    """A DataFrame as its rows and a Series as its values, with the index unless it only counts."""
    index, is_column = table.index, table.ndim == 1 and table.name is not None
    counts = index.dtype.kind in "iu" and (is_column or list(index) == list(range(len(index))))
    labelled = any(index.names) or not counts
    if table.ndim == 1 and (not labelled or table.index.is_unique):
        values = table.astype(object).where(table.notna(), None).tolist()
        return dict(zip(map(_label, table.index), values, strict=True)) if labelled else values
    table = table.reset_index(allow_duplicates=True) if labelled else table
    rows = table.astype(object).where(table.notna(), None).to_numpy().tolist()
    columns = [_label(column) for column in table.columns]
    if len(set(columns)) < len(columns):
        return [columns, *rows]
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _label(key: Any) -> str:
    return " ".join(map(str, key)).strip() if isinstance(key, tuple) else str(key)


def storable(what: str, value: Any) -> Any:
    """`jsonable` for what a caller hands in."""
    try:
        return jsonable(value)
    except Exception as error:
        raise InvalidInput(f"{what} cannot be stored as JSON: {error}.") from None


def stored_context(context: Any) -> Any:
    """JSON that validates as the context again: by field name, and with nothing computed."""
    if hasattr(context, "model_dump") or is_dataclass(context):
        from pydantic_core import to_jsonable_python

        with suppress(ValueError):  # What pydantic cannot write is left to `storable`.
            context = to_jsonable_python(context, by_alias=False, round_trip=True)
    return storable("context", context)


def as_text(value: Any) -> str:
    """A JSON value as a model reads it: text as it is, anything else as JSON."""
    return value if isinstance(value, str) else json.encode(value).decode()


def has_foreign_parts(value: Any, depth: int = 0) -> bool:
    """Whether it holds more than data, so that reading it may run another library's code."""
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return depth > MAX_DEPTH or any(has_foreign_parts(part, depth + 1) for part in parts)
    is_record = is_dataclass(value) or hasattr(type(value), "model_dump")
    return not (is_record or value is None or isinstance(value, str | int | float | File | Struct))


class Presented(NamedTuple):
    text: str
    files: tuple[File, ...] = ()
    is_json: bool = False


def present(value: Any) -> Presented:
    """A tool's return value as a model is shown it. It never fails."""
    if type(value) is str:
        return Presented(encodable(value))
    if type(value) is Presented:
        return value
    items = value if isinstance(value, list | tuple) else [value]
    files = [item for item in items if isinstance(item, File)]
    if files and all(isinstance(item, str | File) for item in items):
        texts = (encodable(item) for item in items if isinstance(item, str))
        return Presented("\n\n".join(texts), tuple(files))
    try:
        plain = jsonable(value, files := [])
        return Presented(as_text(plain), tuple(files), not isinstance(plain, str))
    except Exception as error:
        return Presented(f"The tool ran, but its result cannot be shown: {describe(error)}")


def describe(error: BaseException) -> str:
    """Its type and its words, without the credentials that those may quote."""
    from traceback import format_exception_only

    if isinstance(error, RetinueError):
        return encodable(str(error))
    return encodable(re.sub(_SECRET, r"\g<name>***", "".join(format_exception_only(error)).strip()))


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Every key, with the fields of an object under dotted keys too."""
    flat = {}
    for key, value in values.items():
        flat[f"{prefix}{key}"] = value
        if isinstance(value, dict):
            flat.update(flatten(value, f"{prefix}{key}."))
    return flat
