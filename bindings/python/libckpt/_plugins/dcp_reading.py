"""A checkpoint under the flat keys of torch.distributed.checkpoint, and the reads of a plan."""

from __future__ import annotations

import collections
import contextlib
import io
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch.distributed.checkpoint.default_planner import DefaultSavePlanner
from torch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    TensorProperties,
    TensorStorageMetadata,
)

from .. import _arrays, _native
from .._arrays import TensorBlock
from .._arrays import torch as tensors
from .._files.checkpoint import Checkpoint
from .._native import Columns, Entry, Reader
from .._native import constants as c
from .._native.errors import failure
from .._state import nested
from .dcp_writing import PER_RANK_ITEM, ROOT_ITEM

_CASTABLE = {torch.float64, torch.float32, torch.float16, torch.bfloat16}
# An array from another framework is a value to torch, and one from C or a plain file a tensor.
_TENSOR_ORIGINS = ("", "torch")


class FlatCheckpoint(contextlib.ExitStack):
    """Holds the items open, so that a prune cannot delete them between the plan and the reads."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self._items = {
            name: _Item(name, self.enter_context(checkpoint._open_item(name)))
            for name in checkpoint.items
            if not PER_RANK_ITEM.search(name)
        }
        self._owners: dict[str, _Item] = {}
        for item in self._items.values():
            for key in item.paths:
                if (owner := self._owners.setdefault(key, item)) is not item:
                    both = f'"{owner.name}" and "{item.name}"'
                    raise failure("mismatch", f'the items {both} both have the key "{key}"')

    def metadata(self) -> Metadata:
        """Each tensor is one chunk, so a rank asks for its block and C finds where that is."""
        described = {
            key: _storage_metadata(item.tensors.get(key)) for key, item in self._owners.items()
        }
        paths = {key: item.paths[key] for key, item in self._owners.items()}
        return Metadata(described, planner_data=paths)

    def read(self, requests: Iterable[Any], planner: Any) -> None:
        by_item = collections.defaultdict(list)
        for request in requests:
            by_item[self._owners[request.storage_index.fqn]].append(request)
        for item, its_requests in by_item.items():
            item.read(its_requests, planner)


def _storage_metadata(entry: Entry | None) -> Any:
    if entry is None:
        return BytesStorageMetadata()
    dtype, shape = tensors.dtype_and_shape(entry.dtype, entry.shape)
    chunk = ChunkStorageMetadata(torch.Size([0] * len(shape)), torch.Size(shape))
    return TensorStorageMetadata(TensorProperties(dtype), chunk.sizes, [chunk])


class _Item:
    def __init__(self, name: str, reader: Reader) -> None:
        self.name, self._reader = name, reader
        self._origin = reader.contents.structure()[1]  # That of a flat item's tensors.
        self._nodes = _native.unflatten(reader.contents)
        placeholders: dict[int, tuple[Any, Entry]] = {}

        def placeholder(node: Any) -> Any:
            if node.kind != c.NODE_TENSOR or (node.value or self._origin) not in _TENSOR_ORIGINS:
                return np.empty(0)
            tensor = torch.empty(0, device="meta")
            placeholders[id(tensor)] = tensor, node.entry
            return tensor

        leaves, self.paths = self._flat_leaves(placeholder)
        self.tensors = {
            key: placeholders[id(leaf)][1]
            for key, leaf in leaves.items()
            if id(leaf) in placeholders
        }

    def read(self, requests: list[Any], planner: Any) -> None:
        batches: list[dict[str, Any]] = []  # A dict of C holds one block of each name.
        for request in requests:
            if entry := self.tensors.get(request.storage_index.fqn):
                if all(entry.name in batch for batch in batches):
                    batches.append({})
                next(each for each in batches if entry.name not in each)[entry.name] = request
        for batch in batches:
            self._load_tensors(batch, planner)
        if others := [each for each in requests if each.storage_index.fqn not in self.tensors]:
            self._load_values(others, planner)

    def _flat_leaves(
        self, array_for: Callable[[Any], Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The leaves and their paths, under the keys that torch's own planner gives them."""
        arrays = {node.entry.name: array_for(node) for node in self._nodes if node.entry}
        value = nested.assemble(iter(self._nodes), arrays)[1]
        at_root = self.name == ROOT_ITEM and isinstance(value, dict)
        planner = DefaultSavePlanner(flatten_sharded_tensors=False)
        planner.set_up_planner(value if at_root else {self.name: value})
        return planner.state_dict, planner.mappings

    def _load_tensors(self, requests: Mapping[str, Any], planner: Any) -> None:
        targets = {name: planner.resolve_tensor(request) for name, request in requests.items()}
        direct = {}
        for name, request in requests.items():
            target, entry = targets[name].detach(), self.tensors[request.storage_index.fqn]
            dtype, whole = tensors.dtype_and_shape(entry.dtype, entry.shape)
            cast = dtype != target.dtype and {dtype, target.dtype} <= _CASTABLE
            into = torch.empty(target.shape, dtype=dtype, device="cpu") if cast else target
            part = (
                into if into.shape == whole else TensorBlock(into, whole, request.storage_offsets)
            )
            if cast:  # One at a time, so that memory holds only one.
                self._read_into({name: part})
                target.copy_(into)
            else:
                direct[name] = part
        self._read_into(direct)
        for name, request in requests.items():
            planner.commit_tensor(request, targets[name])

    def _read_into(self, parts: Mapping[str, Any]) -> None:
        where = _arrays.subscript("state", self.name)
        with nested.targets(parts, where) as flat, _arrays.overlaps_checked({where: flat}):
            self._reader.read(flat)

    def _load_values(self, requests: list[Any], planner: Any) -> None:
        """A planner takes values only as pickles, so it gets ones that never leave this process."""
        filled = {entry.name for entry in self.tensors.values()}

        def array_for(node: Any) -> Any:
            if node.entry.name in filled:
                return torch.empty(0, device="meta")
            adapter = _arrays.adapter_named(node.value or self._origin)
            return _arrays.read(self._reader, Columns(*zip(node.entry, strict=True)), adapter)[0]

        leaves, live = self._flat_leaves(array_for)[0], getattr(planner, "state_dict", {})
        for request in requests:
            value = leaves[request.storage_index.fqn]
            with io.BytesIO() as buffer:
                torch.save(nested.restore_classes(value, live.get(request.dest_index.fqn)), buffer)
                buffer.seek(0)
                planner.load_bytes(request, buffer)
