"""What this process knows of a module's frozen tensors. Every trainable() of it shares that."""

from __future__ import annotations

import contextlib
import json
import math
import weakref
from collections.abc import Collection, Mapping
from typing import Any

from ..._native import Group
from ..._native.errors import Error
from ..modules import unwrap
from .checksums import Checksum, checksum_of, joined
from .marks import Mark, marks_of

# Of the tensors on the host, a save reads this many elements, the small tensors first.
_READ_IN_FULL = 4 << 20

_histories: dict[int, History] = {}  # By identity, since a module need not be hashable.


class History:
    def __init__(self) -> None:
        self.stored: set[str] = set()  # Stored from now on, whether they are frozen or not.
        self.agreed: set[str] = set()  # Those of them that the other ranks have been told of.
        # The frozen tensors as the next start of the program will have them. None: unknown.
        self.base: dict[str, Checksum] | None = None
        self.is_base_fixed = False  # Until a resume or a save, the program may still be loading it.
        self.was_resumed = False
        self.has_trained = False
        self.structure: object = None  # The names and shapes for which `stored` has been completed.
        self.has_warned = False
        self._latest: dict[str, tuple[list[Mark], Checksum]] = {}

    def measure_alone(self, tensors: Mapping[str, Any]) -> dict[str, Checksum]:
        """Like measure(), without exchanges: of a DTensor, it gives only this rank's share."""
        checksums, marks = _read(tensors)
        self._remember(checksums, marks)
        return checksums

    def measure(
        self, tensors: Mapping[str, Any], group: Group, thorough: bool
    ) -> dict[str, Checksum]:
        """Collective. The checksums of those `tensors` that can be read."""
        stale, elements = set(), 0
        for name in sorted(tensors, key=lambda name: _count(tensors[name])):
            elements += _count(tensors[name])
            if not self._is_unchanged(name, tensors[name], thorough or elements <= _READ_IN_FULL):
                stale.add(name)
        stale = union(stale, group)
        shares, marks = _read({name: each for name, each in tensors.items() if name in stale})
        fresh = joined(shares, group)
        for name in stale:
            self._latest.pop(name, None)
        self._remember(fresh, marks)
        return {name: self._latest[name][1] for name in tensors if name not in stale} | fresh

    def _remember(self, checksums: Mapping[str, Checksum], marks: Mapping[str, list[Mark]]) -> None:
        for name, checksum in checksums.items():
            if name in marks and checksum.elements is None:
                self._latest[name] = marks[name], checksum

    def _is_unchanged(self, name: str, tensor: Any, thorough: bool) -> bool:
        if name not in self._latest:
            return False
        earlier, marks = self._latest[name][0], None
        with contextlib.suppress(Error):
            marks = marks_of(tensor, thorough)
        return bool(
            marks and len(marks) == len(earlier) and all(map(Mark.confirms, marks, earlier))
        )


def history_of(module: Any) -> History:
    module = unwrap(module)
    if id(module) not in _histories:
        _histories[id(module)] = History()
        weakref.finalize(module, _histories.pop, id(module)).atexit = False
    return _histories[id(module)]


def union(names: Collection[str], group: Group) -> set[str]:
    """Collective. The `names` of all the ranks."""
    mine = json.dumps(sorted(names)).encode()
    return {name for theirs in set(group.gather(mine)) for name in json.loads(theirs)}


def _count(tensor: Any) -> int:
    try:
        return math.prod(tensor.shape)
    except RuntimeError:  # It is lazy.
        return 0


def _read(tensors: Mapping[str, Any]) -> tuple[dict[str, Checksum], dict[str, list[Mark]]]:
    checksums, marks = {}, {}
    for name, tensor in tensors.items():
        # What has no checksum is stored, and the save says why if that cannot be done either.
        with contextlib.suppress(Error):
            if mark := marks_of(tensor, thorough=True):
                marks[name] = mark
            checksums[name] = checksum_of(tensor)
    return checksums, marks
