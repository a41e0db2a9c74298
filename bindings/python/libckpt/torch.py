"""Files of torch tensors and modules: a drop-in for safetensors.torch."""

from typing import Any

import torch

from ._arrays.torch import dtype_and_shape
from ._files import files
from ._files.files import Data, Metadata, save, save_file
from ._native import Path, parse_dtype
from ._native.errors import failure, unsupported
from ._state.duplicates import duplicates
from ._state.module_state import ModuleState
from ._state.modules import unwrap

__all__ = [
    "load",
    "load_file",
    "load_model",
    "save",
    "save_file",
    "save_model",
    "storage_ptr",
    "storage_size",
]


def load(data: Data, *, verify: bool = True) -> dict[Any, Any]:
    """Like load_file(), from the bytes of a file."""
    return files.load(data, "torch", None, verify)


def load_file(
    filename: Path, device: Any = "cpu", *, backend: str = "mmap", verify: bool = True
) -> dict[Any, Any]:
    """Reads a file, sharded model or model folder onto `device`, nested as it was saved.

    With the "mmap" backend, CPU tensors may be a private map of the file: writes to them stay in
    memory, and they outlive a save to the same path. With "pread" they are always copies.
    """
    return files.load_file(filename, "torch", device, backend, verify)


def save_model(
    model: torch.nn.Module,
    filename: Path,
    metadata: Metadata = None,
    force_contiguous: bool = True,
    *,
    durable: bool = True,
    max_shard_size: int | str | None = None,
) -> None:
    """Saves `model` with one name for each set of tied tensors.

    The metadata maps each dropped name to the kept one. `force_contiguous` has no effect: any
    layout is saved without a copy.
    """
    entries = ModuleState(model).entries
    dropped = duplicates(entries)
    kept = {name: value for name, value in entries.items() if name not in dropped}
    metadata = {**dropped, **(metadata or {})}
    save_file(kept, filename, metadata, durable=durable, max_shard_size=max_shard_size)


def load_model(
    model: torch.nn.Module,
    filename: Path,
    strict: bool = True,
    device: Any = "cpu",
    *,
    backend: str = "mmap",
    verify: bool = True,
) -> tuple[set[str], list[str]]:
    """Loads a file through `model.load_state_dict()`, and returns the missing and unexpected names.

    A name counts as loaded if one that is tied to it is, and as unexpected if the file gives the
    two different values. If `strict`, any missing or unexpected name raises a RuntimeError.
    """
    saved = load_file(filename, device, backend=backend, verify=verify)
    state = ModuleState(model)
    tied = duplicates(state.entries, saved)
    missing, unexpected = state.compare(saved)
    if not (strict and (missing or unexpected)):
        state.load(saved)
        unexpected += [
            name
            for name, kept in tied.items()
            if name in saved
            and kept in saved
            and not all(_same_bits(state.entries[each], saved[each]) for each in (name, kept))
        ]
    if strict and (missing or unexpected):
        lines = [f"{filename!s} does not fit {type(unwrap(model)).__name__}:"]
        for kind, names in (("Missing", missing), ("Unexpected", unexpected)):
            if names:
                lines.append(f"{kind} key(s) in state_dict: " + ", ".join(f'"{n}"' for n in names))
        raise failure("mismatch", "\n    ".join(lines), builtin=RuntimeError)
    return set(missing), unexpected


def storage_ptr(tensor: torch.Tensor) -> int:
    """The address of the storage that `tensor` shares with its views; 0 if it has no memory."""
    try:
        return int(_storage(tensor).data_ptr())
    except NotImplementedError:  # It is sparse, or otherwise opaque.
        return 0


def storage_size(tensor: torch.Tensor) -> int:
    """The bytes of the whole storage, of which `tensor` may be a part."""
    return int(_storage(tensor).nbytes())


def _storage(tensor: torch.Tensor) -> torch.UntypedStorage:
    if not isinstance(tensor, torch.Tensor):
        raise unsupported(f"expected a torch tensor, not {type(tensor).__name__}")
    return tensor.untyped_storage()


def _getdtype(dtype_str: str) -> torch.dtype:
    """torch.distributed.checkpoint imports this private name from safetensors.torch."""
    return dtype_and_shape(parse_dtype(dtype_str), [0])[0]


def _same_bits(tensor: torch.Tensor, values: torch.Tensor) -> bool:
    """Compares bits, so that NaN equals itself."""
    ours, theirs = (
        each.to(tensor).contiguous().view(-1).view(torch.uint8) for each in (tensor, values)
    )
    return bool(torch.equal(ours, theirs))
