"""Says in an error message where in a state the offending value is."""

import json

from .._native.errors import Error

_quote = json.JSONEncoder(ensure_ascii=False).encode


def subscript(where: str, key: object) -> str:
    """A step further along a path in a state, as Python would write it."""
    return f"{where}[{_quote(key) if isinstance(key, str) else key}]"


def locate(error: Error, where: str) -> None:
    """Puts the place in front of an adapter's reason."""
    error.args = (f"{where}: {error}",)
