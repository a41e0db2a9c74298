"""Choosing a fallback, and which of its items fills which of a state's."""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import constants, structs
from .calls import callback
from .library import lib
from .runs import Checkpoint, Run, State, collective_call
from .text import Path, decode, encode_optional, encode_path


class Candidate(NamedTuple):
    source: Path | Checkpoint
    required: bool  # It counts as there, whatever the disk says.


class Fill(NamedTuple):
    candidate: int  # Its position.
    target: str
    item: str | None


@callback(structs.FillFn)
def _collect_fill(context: tuple[list[Fill], int], target: bytes, item: bytes, _error: Any) -> None:
    fills, position = context
    fills.append(Fill(position, decode(target), decode(item) if item else None))


def choose_fallback(
    run: Run, weights: State, candidates: Sequence[Candidate], item: str | None
) -> list[Fill]:
    """The restores that C asks for, the model's first; none if no candidate exists.

    The caller makes them afterwards: inside a call of C, a download could not be interrupted.
    """
    fills: list[Fill] = []
    chain, pointers = None, []
    for position, (source, required) in reversed(list(enumerate(candidates))):
        fallback = structs.Fallback(
            flags=constants.FALLBACK_REQUIRED if required else 0,
            item=encode_optional(item),
            fill=_collect_fill,
            context=(fills, position),
            next=chain,
        )
        if isinstance(source, Checkpoint):
            pointers.append(source.pointer)  # Held until the call has ended.
            fallback.checkpoint = pointers[-1]
        else:
            fallback.path = encode_path(source)
        chain = ctypes.pointer(fallback)
    arguments = weights.pointer, chain, None, None
    collective_call(run.group, "resuming", lib.ckpt_run_fall_back, run.pointer, *arguments)
    return fills
