"""Files of Paddle tensors: a drop-in for safetensors.paddle."""

from typing import Any

from ._files import files
from ._files.files import Data, save, save_file
from ._native import Path

__all__ = ["load", "load_file", "save", "save_file"]


def load(data: Data, device: Any = "cpu", *, verify: bool = True) -> dict[Any, Any]:
    """Like load_file(), from the bytes of a file."""
    return files.load(data, "paddle", device, verify)


def load_file(
    filename: Path, device: Any = "cpu", *, backend: str = "mmap", verify: bool = True
) -> dict[Any, Any]:
    """Reads a file, sharded model or model folder onto `device`, nested as it was saved."""
    return files.load_file(filename, "paddle", device, backend, verify)
