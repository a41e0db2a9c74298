"""Scoring checkpoints while a trainer saves and prunes beside them."""

from collections.abc import Callable, Iterable, Mapping
from typing import SupportsFloat

from .._files.checkpoint import Checkpoint
from .._native import logger
from .._native.errors import Error, invalid
from .._state import arguments

Evaluator = Callable[[Checkpoint], SupportsFloat | Mapping[str, SupportsFloat]]


def score_each(
    checkpoints: Iterable[Checkpoint], fn: Evaluator, metric: str | None
) -> dict[int, dict[str, float]]:
    results = {}
    for checkpoint in checkpoints:
        try:
            if not _is_gone(checkpoint):
                results[checkpoint.step] = _score(checkpoint, fn, metric)
                continue
        except (Error, OSError):
            if not _is_gone(checkpoint):
                raise
        logger.info("%s has been pruned or saved anew, and is passed over", checkpoint.path)
    return results


def _score(checkpoint: Checkpoint, fn: Evaluator, metric: str | None) -> dict[str, float]:
    result = fn(checkpoint)
    if not isinstance(result, Mapping):
        if metric is None:
            raise invalid("the run has no metric; give evaluate() one, or return a dict of scores")
        result = {metric: result}
    scores = arguments.scores(result)
    if metric is not None and metric not in scores:
        logger.warning('step %d got no "%s", and will be evaluated again', checkpoint.step, metric)
    # The metric goes last: once it is recorded, the checkpoint counts as done.
    checkpoint.score(dict(sorted(scores.items(), key=lambda score: score[0] == metric)))
    return scores


def _is_gone(checkpoint: Checkpoint) -> bool:
    try:
        return Checkpoint(checkpoint.path) != checkpoint
    except Error:  # Either it is damaged, or a prune has taken it away under the reader.
        return not checkpoint.path.exists()
