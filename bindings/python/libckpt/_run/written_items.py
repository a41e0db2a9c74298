"""The tensor files that objects wrote for a background save, as the items that staging makes."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import _native
from .._native.errors import invalid

_ENDINGS = (".safetensors.index.json", ".ckptz.index.json", ".safetensors", ".ckptz")


def files_in(folder: Path) -> Iterator[tuple[str, Path]]:
    """Each index and then each tensor file that is still there, with its name as an item."""
    for ending in _ENDINGS:
        for file in filter(Path.is_file, sorted(folder.glob(f"*{ending}"))):
            yield file.name.removesuffix(ending), file


def extract(file: Path) -> _native.Dict:
    """Loads a tensor file or an index, and deletes it with its shards."""
    with _native.Reader.open(file, _native.options()) as reader:
        flat = reader.load()
    shards = json.loads(file.read_bytes())["weight_map"].values() if file.suffix == ".json" else ()
    for name in {file.name, *shards}:
        (file.parent / name).unlink()
    return flat


def share(
    items: dict[str, tuple[_native.Dict, int]], group: _native.Group
) -> dict[str, tuple[_native.Dict, int]]:
    """Rank 0's `items` and their roles. The others must name the same tensors, but need no data."""
    if not group.agree(bool(items)) or group.ranks == 1:
        return items
    listings = {name: (flat.columns(), role) for name, (flat, role) in items.items()}
    described = {
        name: (list(zip(columns.names, columns.dtypes, columns.shapes, strict=True)), role)
        for name, (columns, role) in listings.items()
    }
    first = json.loads(group.gather(json.dumps(described).encode())[0])
    return items or {
        name: (_without_data(tensors), role) for name, (tensors, role) in first.items()
    }


def _without_data(tensors: list[Any]) -> _native.Dict:
    flat = _native.Dict()
    for name, dtype, shape in tensors:
        flat.add(name, _native.View(dtype, shape, None, _Absent(), None))
    return flat


class _Absent:
    """The values of a tensor that another rank saves."""

    def source(self, offset: int, buffer: Any) -> None:
        raise invalid("only rank 0 has the tensors that save_pretrained() wrote")

    sink = source
