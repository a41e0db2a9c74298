"""Refusing device tensors that overlap in memory but are stored with different values.

C does this for host memory, and for tied tensors. It cannot see where the others lie.
"""

import contextlib
import zlib
from collections.abc import Iterator, Mapping

import numpy as np

from .._native import Dict
from .._native.errors import failure
from .staged import Span, Staged


@contextlib.contextmanager
def overlaps_checked(targets: Mapping[str, Dict]) -> Iterator[None]:
    """Load `targets` in the block. Those that may overlap are read back at its end."""
    places = {
        transfer: where
        for where, flat in targets.items()
        for transfer in flat.transfers()
        if isinstance(transfer, Staged)
    }

    def label(staged: Staged) -> str:
        return f'"{targets[places[staged]].name_of(staged)}" of {places[staged]}'

    neighbours = _neighbours([(each.span, each) for each in places if each.span])
    try:
        for staged in neighbours:
            staged.written = []
        yield
        for staged, other in neighbours.items():
            if not _is_intact(staged):
                raise failure(
                    "mismatch",
                    f"{label(staged)} was overwritten by a target that overlaps it in memory, "
                    f"such as {label(other)}, and is stored with different values; give one of "
                    "them memory of its own, as by a copy",
                )
    finally:
        for staged in neighbours:
            staged.written = None


def _neighbours(spans: list[tuple[Span, Staged]]) -> dict[Staged, Staged]:
    """Maps each array whose span meets another's to one of those others."""
    found: dict[Staged, Staged] = {}
    furthest: tuple[Span, Staged] | None = None
    for span, staged in sorted(spans, key=lambda pair: pair[0]):
        if furthest and furthest[0].device == span.device and span.begin < furthest[0].end:
            found[staged] = furthest[1]
            found.setdefault(furthest[1], staged)
            if span.end <= furthest[0].end:
                continue
        furthest = span, staged
    return found


def _is_intact(staged: Staged) -> bool:
    for offset, length, checksum in staged.written or ():
        buffer = np.empty(length, np.uint8)
        staged.source(offset, buffer)
        if zlib.crc32(buffer.data) != checksum:
            return False
    return True
