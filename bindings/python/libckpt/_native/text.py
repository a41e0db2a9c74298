"""Names and paths as C strings, and back."""

import ctypes
import os
from collections.abc import Sequence
from typing import Any

from .errors import invalid, unsupported

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_NUL = b"\xc0\x80"


def encode(text: str) -> bytes:
    if not isinstance(text, str):
        raise unsupported(f"expected a str, not {type(text).__name__}: {text!r}")
    try:
        return text.encode().replace(b"\0", _NUL)
    except UnicodeEncodeError:
        raise invalid(f"{text!r} holds a lone surrogate, which UTF-8 cannot store") from None


def encode_optional(text: str | None) -> bytes | None:
    return None if text is None else encode(text)


def encode_list(texts: Sequence[str]) -> Any:
    """An array of the texts that ends with a NULL."""
    return (ctypes.c_char_p * (len(texts) + 1))(*map(encode, texts))


def decode(text: bytes) -> str:
    return text.replace(_NUL, b"\0").decode(errors="backslashreplace")


def encode_all(texts: Sequence[str]) -> bytes:
    """The texts end to end, each with its terminator."""
    try:
        joined = "\0".join([*texts, ""]).encode()
        if joined.count(0) == len(texts):
            return joined
    except (TypeError, UnicodeEncodeError):
        pass  # encode() says which one it is.
    return b"".join([encode(text) + b"\0" for text in texts])


def decode_all(joined: bytes) -> list[str]:
    if _NUL in joined:
        return [decode(text) for text in joined.split(b"\0")[:-1]]
    return joined.decode().split("\0")[:-1]


def encode_path(path: Path) -> bytes:
    """Expands "~", unless 1.0 has left something in a folder of that name. C then says so."""
    encoded = encode_file_name(path)
    if encoded.startswith(b"~") and not os.path.lexists(encoded):
        return os.path.expanduser(encoded)
    return encoded


def encode_file_name(path: Path) -> bytes:
    """A name inside a checkpoint, in which "~" means nothing."""
    try:
        encoded = os.fsencode(path)
    except TypeError:
        raise unsupported(f"expected a path, not {type(path).__name__}") from None
    if 0 in encoded:
        raise invalid(f"the path {path!r} holds a null byte")
    return encoded
