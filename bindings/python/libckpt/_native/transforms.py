"""Averaging and comparing readers."""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from . import constants, structs
from .calls import call, callback
from .library import lib
from .readers import Reader
from .tensors import dtype_name, entry_of
from .text import Path, encode_path

_Change = Literal["changed", "added", "removed"]
_CHANGES: dict[int, _Change] = {
    constants.DIFF_CHANGED: "changed",
    constants.DIFF_ADDED: "added",
    constants.DIFF_REMOVED: "removed",
}


@dataclass(frozen=True)
class Difference:
    """How one tensor differs. The dtype and shape of a side that lacks it are None.

    `largest` is the largest absolute difference, and `differing` counts the elements that differ.
    Both are None if the elements cannot be compared.
    """

    __module__ = "libckpt"

    name: str
    change: _Change
    largest: float | None
    differing: int | None
    nans_before: int
    nans_after: int
    dtype_before: str | None
    dtype_after: str | None
    shape_before: tuple[int, ...] | None
    shape_after: tuple[int, ...] | None


def average(
    readers: Sequence[Reader],
    weights: Sequence[float] | None,
    destination: Path,
    options: structs.ExportOptions,
) -> None:
    pointers, count = [reader.pointer for reader in readers], len(readers)
    handles = (ctypes.c_void_p * count)(*pointers)
    numbers = None if weights is None else (ctypes.c_double * count)(*weights)
    call("averaging", lib.ckpt_average, handles, numbers, count, encode_path(destination), options)


@callback(structs.DifferenceFn)
def _collect_difference(differences: list[Difference], pointer: Any) -> None:
    found = pointer.contents
    if found.change == constants.DIFF_SAME:
        return
    before, after = (
        entry_of(side.contents) if side else None for side in (found.before, found.after)
    )
    compared = not math.isnan(found.largest)
    difference = Difference(
        name=next(side.name for side in (before, after) if side),
        change=_CHANGES[found.change],
        largest=found.largest if compared else None,
        differing=found.differing if compared else None,
        nans_before=found.nans_before,
        nans_after=found.nans_after,
        dtype_before=dtype_name(before.dtype) if before else None,
        dtype_after=dtype_name(after.dtype) if after else None,
        shape_before=before.shape if before else None,
        shape_after=after.shape if after else None,
    )
    differences.append(difference)


def diff(before: Reader, after: Reader) -> list[Difference]:
    found: list[Difference] = []
    call("comparing", lib.ckpt_diff, before.pointer, after.pointer, _collect_difference, found)
    return found
