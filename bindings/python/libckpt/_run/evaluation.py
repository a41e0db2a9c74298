"""Calling a user's function on each checkpoint that lacks a score."""

from collections.abc import Callable, Mapping
from typing import Any, SupportsFloat

from .. import _native
from .._files.checkpoint import Checkpoint
from .._native.errors import Error
from .._state import arguments

Evaluator = Callable[[Checkpoint], SupportsFloat | Mapping[str, SupportsFloat]]


def score_each(evaluation: _native.Evaluation, fn: Evaluator) -> dict[int, dict[str, float]]:
    results = {}
    for checkpoint in map(Checkpoint._of, evaluation):
        try:
            scores = _scores_of(fn(checkpoint), evaluation.metric)
        except (Error, OSError):
            if evaluation.excuse_failure():
                continue
            raise
        if evaluation.record(scores) and scores is not None:
            checkpoint._add_metrics(scores)
            results[checkpoint.step] = scores
    return results


def _scores_of(result: Any, metric: str | None) -> dict[str, float] | None:
    """None stands for one score that has no name, which C refuses."""
    if isinstance(result, Mapping):
        return arguments.scores(result)
    return None if metric is None else arguments.scores({metric: result})
