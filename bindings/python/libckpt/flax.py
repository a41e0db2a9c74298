"""Files of JAX arrays: a drop-in for safetensors.flax."""

from typing import Any

from ._files import files
from ._files.files import Data, save, save_file
from ._native import Path

__all__ = ["load", "load_file", "save", "save_file"]


def load(data: Data, *, verify: bool = True) -> dict[Any, Any]:
    """Like load_file(), from the bytes of a file."""
    return files.load(data, "flax", None, verify)


def load_file(filename: Path, *, backend: str = "mmap", verify: bool = True) -> dict[Any, Any]:
    """Reads a file, sharded model or model folder as JAX arrays, nested as they were saved."""
    return files.load_file(filename, "flax", None, backend, verify)
