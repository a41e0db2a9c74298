"""What C can do with any path: tell its format, and make it durable."""

import ctypes

from .calls import check
from .library import lib
from .text import Path, encode_path


def detect_format(path: Path) -> int:
    found = ctypes.c_int32()
    check(lib.ckpt_format_detect, encode_path(path), found)
    return found.value


def sync(path: Path) -> None:
    check(lib.ckpt_path_sync, encode_path(path))
