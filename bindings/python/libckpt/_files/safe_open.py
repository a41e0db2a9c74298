"""An open file, whose tensors are read when they are asked for."""

import sys
from typing import Any

import numpy as np

from .. import _arrays, _native
from .._arrays import Adapter
from .._native import Columns, Entry, Path, Reader, View
from .._native.errors import failure, invalid
from .slicing import bad_index, split_index

_FRAMEWORKS = {
    "np": "numpy",
    "numpy": "numpy",
    "pt": "torch",
    "pytorch": "torch",
    "torch": "torch",
    "flax": "jax",
    "jax": "jax",
    "paddle": "paddle",
}


def adapter_for(framework: str, device: Any, backend: str) -> Adapter:
    """Checks the arguments that every way of loading takes."""
    if framework not in _FRAMEWORKS:
        raise invalid(f"unknown framework {framework!r}; use one of {', '.join(_FRAMEWORKS)}")
    if backend not in ("mmap", "pread"):
        raise invalid(f"unknown backend {backend!r}; use mmap or pread")
    adapter = _arrays.adapter_named(_FRAMEWORKS[framework])
    if device in (None, "cpu") or adapter.ORIGIN == "paddle":
        return adapter
    if adapter.ORIGIN != "torch":
        raise invalid(f"the framework {framework} takes no device but cpu, so not {device!r}")
    try:
        sys.modules["torch"].device(device)
    except (RuntimeError, TypeError) as error:
        message = f"torch cannot use the device {device!r}: {error}"
        raise failure("invalid", message, builtin=RuntimeError) from None
    return adapter


class safe_open:
    """Opens a safetensors file, a sharded model or a model folder, and reads only its header.

    `framework` is "np", "pt", "flax" or "paddle". Each read gives new arrays on `device`, whatever
    the `backend`, and is checked against its checksum unless `verify` is false. Any number of
    threads may read at once.
    """

    __module__ = "libckpt"

    def __init__(
        self,
        filename: Path,
        framework: str,
        device: Any = "cpu",
        *,
        backend: str = "mmap",
        verify: bool = True,
    ) -> None:
        self._adapter = adapter_for(framework, device, backend)
        self._device = device
        self._filename = filename
        self._reader = Reader.open(filename, _native.options(verify=verify))

    def __enter__(self) -> "safe_open":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the file. Tensors and slices that came from it stay usable."""
        self._reader.close()

    def __repr__(self) -> str:
        return f"<{'closed ' * self._reader.closed}safe_open {str(self._filename)!r}>"

    def keys(self) -> list[str]:
        """The names of the tensors, sorted."""
        return sorted(self.offset_keys())

    def offset_keys(self) -> list[str]:
        """The names of the tensors, in the order that they are stored."""
        return self._reader.contents.names()

    def metadata(self) -> dict[str, str] | None:
        """The metadata that the file was saved with, or None if there is none."""
        return self._reader.contents.metadata() or None

    def get_tensor(self, name: str) -> Any:
        """Reads one tensor."""
        entry = self._find(name)
        listing = Columns([name], [entry.dtype], [entry.shape], [0])
        return _arrays.read(self._reader, listing, self._adapter, self._device)[0]

    def get_tensors(self) -> dict[str, Any]:
        """Reads every tensor. Nested state stays flat, under the names that keys() gives."""
        listing = self._reader.contents.columns()
        arrays = _arrays.read(self._reader, listing, self._adapter, self._device)
        return dict(zip(listing.names, arrays, strict=True))

    def get_slice(self, name: str) -> "Slice":
        """An object that reads a part of the tensor when it is indexed."""
        return Slice(Reader(self._reader.pointer), self._find(name), self._adapter, self._device)

    def _find(self, name: str) -> Entry:
        entry = self._reader.contents.find(name)
        if entry is None:
            message = f'{self._filename!s} has no tensor "{name}"'
            raise failure("not_found", message, builtin=LookupError)
        return entry


class Slice:
    """A stored tensor, to be indexed as an array is. It keeps its file open."""

    def __init__(self, reader: Reader, entry: Entry, adapter: Adapter, device: Any) -> None:
        self._reader, self._entry, self._adapter, self._device = reader, entry, adapter, device

    def __repr__(self) -> str:
        return f"<Slice {self._entry.name!r}: {self.get_dtype()} {self.get_shape()}>"

    def get_shape(self) -> list[int]:
        """The shape of the whole tensor."""
        return list(self._entry.shape)

    def get_dtype(self) -> str:
        """The dtype as files spell it, such as "BF16"."""
        return _native.dtype_name(self._entry.dtype)

    def __getitem__(self, index: Any) -> Any:
        dtype, shape = self._entry.dtype, self._entry.shape
        if _native.dtype_bits(dtype) < 8:  # The framework indexes bytes, not elements.
            box, rest = list(map(range, shape)), index
        else:
            box, rest = split_index(index, shape)
        block = self._read(box)
        try:
            part = block[rest]
        except (IndexError, TypeError) as error:
            raise bad_index(str(error)) from None
        if isinstance(block, np.ndarray):
            part = np.asarray(part, order="C")  # One element is an array too.
        return self._adapter.finish(part, dtype, self._device)

    def _read(self, box: list[range]) -> Any:
        name, dtype, shape = self._entry.name, self._entry.dtype, [len(span) for span in box]
        block, address = self._adapter.allocate(dtype, shape, None)
        if all(shape):
            target = View(dtype, shape, None, address or 0, block)
            starts, steps = [span.start for span in box], [span.step for span in box]
            self._reader.read_slice(name, target, starts, steps)
        return block
