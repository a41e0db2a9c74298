"""What C can do with any path: refuse it, tell its format, and make it durable."""

import ctypes
import os
import pathlib
import re

from .calls import call, check
from .errors import Error, invalid
from .library import lib
from .text import Path, encode_path

_URL = re.compile(rb"[^/]+://")


def detect_format(path: Path) -> int:
    found = ctypes.c_int32()
    call("opening", lib.ckpt_format_detect, encode_path(path), found)
    return found.value


def local_path(path: Path) -> pathlib.Path:
    """What C would take `path` for, for Python's own use. It raises if C would refuse it."""
    text = os.fsdecode(encode_path(path))
    if is_url(text):
        shown = re.sub(r"//[^/]*@", "//", text)  # Without a password.
        raise invalid(f"{shown} is a URL, and only a local path will do here")
    local = pathlib.Path(text)
    if not str(local).startswith("~") and ":" not in str(local).partition("/")[0]:
        return local
    try:
        detect_format(text)  # Any call would do: each checks its path first.
    except Error as error:
        if error.status == "invalid":
            raise
    return local.absolute()  # pathlib has dropped the "./" that may have made it local.


def is_url(path: Path) -> bool:
    return _URL.match(encode_path(path)) is not None


def sync(path: Path) -> None:
    check(lib.ckpt_path_sync, encode_path(path))
