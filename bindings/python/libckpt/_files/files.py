"""Saving, loading and verifying whole files, for any framework."""

import itertools
from collections.abc import Mapping
from typing import Any

from .. import _native
from .._arrays import is_dtensor, subscript
from .._native import Dict, Path, Reader
from .._native.errors import invalid, unsupported
from .._state import nested, objects
from .safe_open import adapter_for

State = Mapping[Any, Any]
Metadata = Mapping[str, str] | None
Data = bytes | bytearray | memoryview

# Below this mean size in bytes, copying a tensor is cheaper than wrapping its memory.
_WORTH_MAPPING = 16384


def _flatten(tensors: State, metadata: Metadata) -> Dict:
    if not isinstance(tensors, Mapping):
        raise invalid(f"expected a dict of tensors, not {type(tensors).__name__}")
    for name in dict(zip(map(type, tensors.values()), tensors, strict=True)).values():
        if is_dtensor(tensors[name]):  # C refuses nested ones, in its own words.
            raise unsupported(
                f"{subscript('tensors', name)}: this process holds only part of a DTensor; "
                "save it with a Run, or gather it with full_tensor()"
            )
    apart = objects.take_apart_alone(tensors, "tensors")
    flat = nested.flatten(apart.plain, "tensors", origin=False)
    flat.set_metadata(metadata)
    # A file that 1.0 could write keeps its bytes.
    if apart.has_odd_keys or not all(each.codec.optional for each in apart.found):
        flat.set_metadata(apart.metadata())
    return flat


def save(tensors: State, metadata: Metadata = None, *, dedupe: bool = False) -> bytes:
    """The bytes that save_file() would write."""
    with _flatten(tensors, metadata) as flat:
        return flat.serialize(_native.options(dedupe=dedupe))


def save_file(
    tensors: State,
    filename: Path,
    metadata: Metadata = None,
    *,
    durable: bool = True,
    dedupe: bool = False,
    max_shard_size: int | str | None = None,
) -> None:
    """Writes a safetensors file atomically, with checksums; a compressed one if named *.ckptz.

    The dict may be nested, and its arrays shared or strided. Unless `durable` is false, the call
    waits for the disk. `dedupe` stores tied tensors once; other libraries then see only one of
    their names. Above `max_shard_size`, in bytes or as in "5GB", it writes shards and an index.
    """
    options = _native.options(durable=durable, dedupe=dedupe, max_shard_size=max_shard_size)
    with _flatten(tensors, metadata) as flat:
        flat.save(filename, options)


def load(data: Data, framework: str, device: Any, verify: bool) -> dict[Any, Any]:
    adapter = adapter_for(framework, device, "pread")
    with Reader.open_memory(data, _native.options(verify=verify)) as reader:
        loaded: dict[Any, Any] = objects.read(reader, adapter, device)
    return loaded


def load_file(
    filename: Path, framework: str, device: Any, backend: str, verify: bool
) -> dict[Any, Any]:
    adapter = adapter_for(framework, device, backend)
    with Reader.open(filename, _native.options(verify=verify)) as reader:
        # As in the safetensors package, only torch's tensors stay backed by the file.
        may_map = backend == "mmap" and adapter.ORIGIN == "torch" and device in (None, "cpu")
        if may_map and (mapped := _map_if_better(reader)):
            rows = objects.table.decode(reader.contents.metadata())
            loaded: dict[Any, Any] = objects.loaded(
                nested.unflatten(mapped, adapter), rows, "state"
            )
        else:
            loaded = objects.read(reader, adapter, device)
    return loaded


def _map_if_better(reader: Reader) -> Dict | None:
    """A map, unless copies are faster, or names that were deduplicated would share their memory."""
    sizes = reader.contents.columns().sizes
    if sum(sizes) <= _WORTH_MAPPING * len(sizes):
        return None
    mapped = reader.map()
    starts = list(itertools.compress(mapped.columns().addresses, sizes))
    return mapped if len(set(starts)) == len(starts) else None


def verify(path: Path) -> bool:
    """Reads all of a file, model folder, checkpoint or run, and raises if any of it is damaged.

    Returns True if everything passed a checksum, and False if something has none, as with the
    files of other libraries: then only its structure has been checked.
    """
    findings: list[_native.Finding] = []
    _native.verify(path, _native.options(), findings)
    return bool(findings) and all(finding.checksummed for finding in findings)
