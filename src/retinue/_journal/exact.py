"""Values that a function gets back from the journal, and that must therefore lose nothing."""

from functools import partial
from typing import Any

from msgspec import Struct, to_builtins

from .._messages import File
from .values import jsonable

_SCALARS = {str, int, float, bool, type(None)}


def exact(value: Any, files: list[File]) -> Any:
    """A JSON copy, where `jsonable` would settle for a description. Raises ValueError."""
    if _is_flat(value):
        return jsonable(value)
    from pydantic_core import to_jsonable_python

    if isinstance(value, dict):  # A set's own order differs from process to process.
        value = {k: jsonable(v) if isinstance(v, set | frozenset) else v for k, v in value.items()}
    fallback = partial(_plain, files)
    return jsonable(to_jsonable_python(value, fallback=fallback, by_alias=True, round_trip=True))


def _is_flat(value: Any) -> bool:
    """Whether it is a scalar, or scalars by name, as most arguments are."""
    if type(value) is not dict:
        return type(value) in _SCALARS
    return all(type(key) is str and type(item) in _SCALARS for key, item in value.items())


def _plain(files: list[File], item: Any) -> Any:
    if isinstance(item, File):
        files.append(item)
        return item.path
    if isinstance(item, Struct):
        return to_builtins(item, enc_hook=partial(_plain, files))
    if hasattr(item, "tolist"):
        return item.tolist()
    raise ValueError(f"a {type(item).__name__} is no JSON, pydantic model, dataclass or File")
