"""Going through the checkpoints of a run that lack a score."""

import ctypes
import math
from collections.abc import Iterator, Mapping
from typing import Any

from . import constants
from .calls import call, call_infallible
from .errors import Error
from .handles import Handle, Pointer, owning
from .library import lib
from .runs import Checkpoint, Run
from .text import decode, encode_list, encode_optional

_EvaluationPointer = owning(lib.ckpt_evaluation_free)


class Evaluation(Handle):
    """Iterate over it, and end each checkpoint with record() or excuse_failure()."""

    def __init__(self, run: Run, metric: str | None) -> None:
        super().__init__(_EvaluationPointer())
        call("listing", lib.ckpt_run_evaluate, run.pointer, encode_optional(metric), self.pointer)
        name = lib.ckpt_evaluation_metric(self.pointer)
        self.metric: str | None = name and decode(name)

    def __iter__(self) -> Iterator[Checkpoint]:
        while address := call_infallible(lib.ckpt_evaluation_next, self.pointer):
            yield Checkpoint(Pointer(address, self.pointer))

    def record(self, scores: Mapping[str, float] | None) -> bool:
        """False if the checkpoint has gone meanwhile. None is one score without a name."""
        if scores is None:
            return self._record(constants.OK, None, math.nan)
        return self._record(constants.OK, encode_list(list(scores)), *scores.values())

    def excuse_failure(self) -> bool:
        """Whether the checkpoint has gone, which explains a failure to read it."""
        try:
            self._record(constants.IO, None)
        except Error:
            return False
        return True

    def _record(self, status: int, names: Any, *values: float) -> bool:
        recorded, numbers = ctypes.c_int32(), (ctypes.c_double * len(values))(*values)
        function = lib.ckpt_evaluation_record
        call("scoring", function, self.pointer, status, names, numbers, len(values), recorded)
        return bool(recorded.value)
