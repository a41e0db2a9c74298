"""Checks Python's steps, scores, dtypes and retention rules, and converts them to C's values.

C reads 0 as "no rule" and gives negative numbers special meanings, so users may pass neither.
"""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Iterable, Mapping
from typing import Any, Literal, SupportsIndex

import numpy as np

from .. import _native
from .._arrays import adapter_of
from .._native import constants as c
from .._native.errors import invalid, unsupported
from .._native.structs import ExportOptions

Mode = Literal["min", "max"]
Patterns = str | Iterable[str]
StepChoice = SupportsIndex | Literal["best", "latest"]

_WORDS = {
    "if_exists": {"error": 0, "skip": c.SAVE_SKIP, "overwrite": c.SAVE_OVERWRITE},
    "mode": {"min": c.MIN, "max": c.MAX},
    "step": {"best": c.BEST, "latest": c.LATEST},
    "unscored": {"wait": c.UNSCORED_WAIT, "keep": c.UNSCORED_KEEP, "drop": c.UNSCORED_DROP},
}
_DURATIONS = ("keep_hours", "min_age", "save_every_seconds")
_RANKING_KEYS = {"metric", "mode", "keep_best"}


def parse_word(option: str, value: object) -> int:
    """The constant for one of the words that `option` takes."""
    words = _WORDS[option]
    if not isinstance(value, str) or value not in words:
        raise invalid(f"{option} is {value!r}; use {' or '.join(map(repr, words))}")
    return words[value]


def word_of(option: str, value: Any) -> Any:
    """Undoes parse_word(), for the options that take words."""
    return {code: text for text, code in _WORDS.get(option, {}).items()}.get(value, value)


def names(value: str | Iterable[str]) -> list[str]:
    """The names as a list. A single str is one name, not a sequence of letters."""
    return [value] if isinstance(value, str) else list(value)


def patterns(keyword: str, value: Any) -> list[str]:
    is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    listed = list(value) if is_list else [value]
    for pattern in listed:
        if not isinstance(pattern, str):
            raise unsupported(f'{keyword} takes patterns such as "encoder", not {pattern!r}')
    return listed


def step(value: Any) -> int:
    number = _integer("step", value)
    if number < 0:
        raise invalid(f"step is {number}; steps start at 0")
    return number


def step_choice(value: StepChoice) -> int:
    return parse_word("step", value) if isinstance(value, str) else step(value)


def scores(metrics: Mapping[str, Any] | None) -> dict[str, float]:
    if not isinstance(metrics, Mapping | None):
        raise unsupported(f'metrics must be a dict such as {{"loss": 0.3}}, not {metrics!r}')
    return {name: _score(name, value) for name, value in (metrics or {}).items()}


def optional_positive(option: str, value: Any) -> Any:
    """A positive count or duration, or C's 0 for None."""
    return 0 if value is None else positive(option, value)


def positive(option: str, value: Any) -> Any:
    number = _number(option, value)
    if not number > 0:
        raise invalid(f"{option} is {number}; give more than 0, or leave it out")
    return number


def non_negative(option: str, value: Any) -> Any:
    """A count or duration for which 0 means none, whereas C reads 0 as the default."""
    number = _number(option, value)
    if not number >= 0:
        raise invalid(f"{option} is {number}; give 0 or more")
    return number or c.RULE_OFF


def policy(
    *,
    metric: str | None,
    mode: str | None,
    also: Iterable[Mapping[str, Any]],
    unscored: str | None,
    overriding: bool = False,
    **amounts: Any,
) -> _native.Policy:
    """The rules of a run, or the overrides of a prune, in which an amount may be "off"."""
    rules = {
        option: c.RULE_OFF if overriding and value == "off" else optional_positive(option, value)
        for option, value in amounts.items()
    }
    for option, value in (("mode", mode), ("unscored", unscored)):
        rules[option] = 0 if value is None else parse_word(option, value)
    return _native.policy(metric=metric, also=[_ranking(each) for each in also], **rules)


def export_options(
    item: str | None, dtype: Any, max_shard_size: int | str | None, exclude: Patterns
) -> ExportOptions:
    code = 0 if dtype is None else _native.parse_dtype(_dtype_name(dtype))
    return _native.export_options(
        item=item, dtype=code, max_shard_size=max_shard_size, exclude=patterns("exclude", exclude)
    )


def _number(option: str, value: Any) -> Any:
    if option == "max_bytes" and isinstance(value, str):
        return _native.parse_size(value)
    if option == "max_bytes" and isinstance(value, float) and value.is_integer():  # As in 200e9.
        return int(value)
    if option not in _DURATIONS:
        return _integer(option, value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise unsupported(f"{option} must be a number, not {value!r}")
    return value


def _integer(option: str, value: Any) -> int:
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    shown = "a dict" if isinstance(value, Mapping) else repr(value)  # It may be a whole state.
    raise unsupported(f"{option} must be an integer, not {shown}")


def _score(name: str, value: Any) -> float:
    shaped = isinstance(value, np.generic) or adapter_of(value)
    number = value.item() if shaped and math.prod(value.shape) == 1 else value
    if not isinstance(number, numbers.Real):
        what = f"{value.dtype} of shape {list(value.shape)}" if shaped else repr(value)
        raise unsupported(f'the metric "{name}" must be one real number, not {what}')
    return float(number)


def _ranking(ranking: Mapping[str, Any]) -> tuple[str, int, int]:
    if not isinstance(ranking, Mapping) or ranking.keys() != _RANKING_KEYS:
        raise invalid(
            f"also holds {ranking!r}; give it a list of dicts such as "
            '{"metric": "accuracy", "mode": "max", "keep_best": 1}'
        )
    keep_best = optional_positive("keep_best", ranking["keep_best"])
    return ranking["metric"], parse_word("mode", ranking["mode"]), keep_best


def _dtype_name(dtype: Any) -> str:
    """NumPy's and JAX's scalar types are classes, and torch and Paddle print a prefix."""
    return np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).rpartition(".")[2]
