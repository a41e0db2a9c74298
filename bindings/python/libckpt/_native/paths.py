"""What C can do with any path: refuse it, tell its format, and make it durable."""

import ctypes
import os
import pathlib

from .calls import check
from .errors import Error
from .library import lib
from .text import Path, encode_path


def detect_format(path: Path) -> int:
    found = ctypes.c_int32()
    check(lib.ckpt_format_detect, encode_path(path), found)
    return found.value


def local_path(path: Path) -> pathlib.Path:
    """What C would take `path` for, for Python's own use. It raises if C would refuse it."""
    text = os.fsdecode(encode_path(path))
    local = pathlib.Path(text)
    if not str(local).startswith("~") and ":" not in str(local).partition("/")[0]:
        return local
    try:
        detect_format(text)  # Any call would do: each checks its path first.
    except Error as error:
        if error.status == "invalid":
            raise
    return local.absolute()  # pathlib has dropped the "./" that may have made it local.


def sync(path: Path) -> None:
    check(lib.ckpt_path_sync, encode_path(path))
