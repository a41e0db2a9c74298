"""Sweeps and their leaderboards."""

import ctypes
import os
from typing import Any, NamedTuple

from . import structs
from .calls import call
from .handles import Pointer, owning
from .library import lib
from .runs import Checkpoint, Verdict, verdicts
from .text import Path, decode, encode_optional, encode_path

_LeaderboardPointer = owning(lib.ckpt_leaderboard_free)


class Trial(NamedTuple):
    standing: int
    name: str
    reason: str
    parameters: str
    score: float
    step: int
    verdicts: list[Verdict]


class Leaderboard(NamedTuple):
    mode: int
    metric: str | None
    trials: list[Trial]
    winner: Checkpoint | None
    bytes_freed: int
    export_outcome: int


def sweep(
    root: Path,
    options: structs.Options,
    *,
    metric: str | None,
    export_to: Path | None,
    export_options: structs.ExportOptions,
    **numbers: float,
) -> Leaderboard:
    """`numbers` are the other fields of a ckpt_sweep_options."""
    settings = structs.SweepOptions(
        metric=encode_optional(metric),
        export_to=None if export_to is None else encode_path(export_to),
        export_options=ctypes.pointer(export_options),
        io=ctypes.pointer(options),
        **numbers,
    )
    owner = _LeaderboardPointer()
    call("sweeping", lib.ckpt_sweep, encode_path(root), settings, owner)
    board = structs.Leaderboard.from_address(owner.value or 0)
    return Leaderboard(
        mode=board.mode,
        metric=decode(board.metric) if board.metric else None,
        trials=[_trial(board.trials[i].contents, owner) for i in range(board.count)],
        winner=Checkpoint(Pointer(board.winner[0].checkpoint, owner)) if board.winner else None,
        bytes_freed=board.bytes_freed,
        export_outcome=board.export_outcome,
    )


def _trial(trial: Any, owner: Pointer) -> Trial:
    return Trial(
        standing=trial.standing,
        name=os.fsdecode(trial.name),
        reason=decode(trial.reason),
        parameters=decode(trial.parameters),
        score=trial.score,
        step=trial.step,
        verdicts=verdicts(Pointer(trial.plan, owner)),
    )
