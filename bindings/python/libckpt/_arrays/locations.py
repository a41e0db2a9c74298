"""Says in an error message where in a state the offending value is."""

import contextlib
import functools
import json
from collections.abc import Iterable, Iterator

from .._native.errors import Error

_quote = json.JSONEncoder(ensure_ascii=False).encode


def subscript(where: str, key: object) -> str:
    """`where` followed by `[key]`, as Python would write it."""
    return f"{where}[{_quote(key) if isinstance(key, str) else key}]"


def place_in(where: str, path: Iterable[object]) -> str:
    return functools.reduce(subscript, path, where)


def prefix_error(error: Error, where: str) -> None:
    """Puts `where` in front of the message of `error`."""
    error.args = (f"{where}: {error}",)


@contextlib.contextmanager
def errors_at(where: str) -> Iterator[None]:
    """Puts `where` in front of the message of any Error from the block."""
    try:
        yield
    except Error as error:
        prefix_error(error, where)
        raise
