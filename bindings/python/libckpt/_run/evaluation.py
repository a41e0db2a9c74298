"""Calling a user's function on each checkpoint that lacks a score."""

from collections.abc import Callable, Mapping
from typing import SupportsFloat

from .. import _native
from .._files.checkpoint import Checkpoint
from .._native.errors import Error
from .._state import arguments

Evaluator = Callable[[Checkpoint], SupportsFloat | Mapping[str, SupportsFloat]]


def score_each(evaluation: _native.Evaluation, fn: Evaluator) -> dict[int, dict[str, float]]:
    results = {}
    for checkpoint in map(Checkpoint._of, evaluation):
        try:
            result = fn(checkpoint)
        except (Error, OSError):
            if evaluation.excuse_failure():
                continue
            raise
        named = isinstance(result, Mapping)
        metric = evaluation.metric or "score"
        scores = arguments.scores(result if isinstance(result, Mapping) else {metric: result})
        if evaluation.record(scores if named else scores[metric]):
            checkpoint._add_metrics(scores)
            results[checkpoint.step] = scores
    return results
