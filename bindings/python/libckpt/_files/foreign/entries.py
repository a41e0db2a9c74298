"""Picking the weights out of what a file holds, and giving each tensor a dotted name."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..._arrays import adapter_of, prefix_error
from ..._native import View, logger
from ..._native.errors import Error, failure
from ..weights import default_entry

Views = dict[str, View]

_NAMES_SHOWN = 8


def select_item(saved: Any, item: str | None, path: Path) -> Any:
    """The entry `item` of `saved`; by default its weights if it wraps some, or else all of it."""
    entries = saved if isinstance(saved, Mapping) else {}
    if item is None:
        item = default_entry(key for key, entry in entries.items() if isinstance(entry, Mapping))
    if item in (None, "."):
        return saved
    if item not in entries:
        raise failure("mismatch", f'{path}: has no entry "{item}" (found: {_sample(entries)})')
    logger.info('%s: reading the entry "%s" (found: %s)', path, item, _sample(entries))
    return entries[item]


def views(value: Any, path: Path) -> Views:
    """The tensors inside `value`. Whatever else it holds is left out, with a warning."""
    found: Views = {}
    others = []
    for name, leaf in _leaves(value, ()):
        view = _view(leaf, f'{path}: "{name}"')
        if view is None:
            others.append(name)
        elif not name or name in found:
            problem = f'two tensors named "{name}"' if name else "a tensor without a name"
            raise failure("wrong_format", f"{path}: holds {problem}; save a flat dict of tensors")
        else:
            found[name] = view
    if not found:
        raise failure("wrong_format", f"{path}: holds no tensors")
    if others:
        logger.warning("%s: left out what is not a tensor of numbers: %s", path, _sample(others))
    return found


def _leaves(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, View) or not isinstance(value, Mapping | list | tuple):
        yield ".".join(keys), value
        return
    for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from _leaves(child, (*keys, str(key)))


def _view(leaf: Any, where: str) -> View | None:
    if isinstance(leaf, View):
        return leaf
    adapter = adapter_of(leaf)
    if adapter is None or (isinstance(leaf, np.ndarray) and leaf.dtype.kind in "SU"):
        return None
    try:
        return adapter.view(leaf, False)
    except Error as error:
        prefix_error(error, where)
        error.status = "wrong_format"  # The file is at fault, and not an argument.
        raise


def _sample(keys: Iterable[Any]) -> str:
    names = list(map(str, keys))
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return (", ".join(names[:_NAMES_SHOWN]) or "none") + more
