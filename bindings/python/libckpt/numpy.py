"""Files of NumPy arrays: a drop-in for safetensors.numpy."""

from typing import Any

from ._files import files
from ._files.files import Data, Metadata, State
from ._native import Path

__all__ = ["load", "load_file", "save", "save_file"]


def save(tensor_dict: State, metadata: Metadata = None, *, dedupe: bool = False) -> bytes:
    """The bytes that save_file() would write."""
    return files.save(tensor_dict, metadata, dedupe=dedupe)


def save_file(
    tensor_dict: State,
    filename: Path,
    metadata: Metadata = None,
    *,
    durable: bool = True,
    dedupe: bool = False,
    max_shard_size: int | str | None = None,
) -> None:
    files.save_file(
        tensor_dict,
        filename,
        metadata,
        durable=durable,
        dedupe=dedupe,
        max_shard_size=max_shard_size,
    )


# It differs only in the name of its first parameter, as the safetensors package's does.
save_file.__doc__ = files.save_file.__doc__


def load(data: Data, *, verify: bool = True) -> dict[Any, Any]:
    """Like load_file(), from the bytes of a file."""
    return files.load(data, "numpy", None, verify)


def load_file(filename: Path, *, backend: str = "mmap", verify: bool = True) -> dict[Any, Any]:
    """Reads a file, sharded model or model folder into new arrays, nested as they were saved."""
    return files.load_file(filename, "numpy", None, backend, verify)
