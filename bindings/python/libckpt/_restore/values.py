"""Restores into what is no torch or Paddle module: a dict of arrays, or an object that has some."""

from __future__ import annotations

import glob
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .._arrays import place_in
from .._native import Reader, Report, Rules, logger
from .._native.errors import unsupported
from .._state import objects, weights
from .._state.items import is_value, names_by_field
from .._state.merge import Merge, is_array, is_immutable
from .._state.modules import is_a, owner_of
from .._state.objects import Apart, Needs, keras, registry
from .._state.parameters import walk
from .filling import fill

Replace = Callable[[Any], None] | None  # Takes the new value of a target that cannot change.


def may_hold_arrays(target: Any) -> bool:
    if isinstance(target, Mapping):
        return True
    codec = registry.codec_of(target, by_field=True) if is_value(target) else None
    return type(target) in (list, tuple) or (codec is not None and codec.needs is not Needs.NOTHING)


def require_arrays(target: Any, where: str) -> Apart:
    """Any other value would silently stay as it is, unless it is a part of an object."""
    apart = objects.take_apart(target, where, by_field=names_by_field(target), abstract=True)
    within = {each.row.path for each in apart.found if _is_holder(each.codec)}

    def check(value: Any, path: tuple[Any, ...]) -> None:
        if path in within or is_array(value) or path[-1:] == (objects.table.ODD_KEYS,):
            return
        if not isinstance(value, Mapping | list | tuple):
            kind = type(value).__name__
            raise unsupported(f"{place_in(where, path)}: a {kind} cannot be filled in place")
        for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
            check(child, (*path, key))

    check(apart.plain, ())
    return apart


def restore_value(target: Any, reader: Reader, rules: Rules, replace: Replace) -> Report:
    apart = require_arrays(target, "target")
    if all(each.codec.optional for each in apart.found) and not _has_jax_arrays(apart.plain):
        return fill(apart.plain, reader, _without_training(rules, reader, target, apart))
    with Merge(apart.plain, "target", copies=bool(rules.resize or rules.remap)) as merge:
        if merge.has_blanks and not (replace or objects.changes_in_place(target)):
            raise unsupported(
                f"a {type(target).__name__} cannot change; restore into a dict of its arrays, as "
                'in target = {"params": state.params}, and read them from that'
            )
        report = fill(merge.tree, reader, _without_training(rules, reader, target, apart))
        tree = _with_arrays(apart.plain, iter(merge.arrays(set(report.loaded)).values()))
    rebuilder = objects.Rebuilder()
    rebuilder.learn(apart.found)
    rows = objects.sharing.rows_by_item({"target": apart})["target"]
    value = rebuilder.merge(objects.marked(tree, rows), target, "target")
    rebuilder.take_actions()()
    if replace and value is not target:
        has_optimizer = any(owner_of(name, ["opt_state"]) for name in report.loaded)
        replace(value if has_optimizer else weights.with_fresh_optimizer(value))
    if keras.is_layer(target) and report.missing and any(map(keras.COUNTER.search, report.loaded)):
        logger.warning(
            "Keras numbers the layers that have no name, so some weights may have gone to a "
            "neighbouring layer; name the layers, or check report.loaded"
        )
    return report


def _without_training(rules: Rules, reader: Reader, target: Any, apart: Apart) -> Rules:
    """Skips the optimizer that a TrainState holds, unless a plain target or `only` asks for it."""
    own = weights.training_parts(target, apart) | weights.seeded_streams(apart)
    stored = set(weights.decode(reader.contents.metadata()))
    if not own and not stored:
        return rules
    wanted = [".".join(map(str, path)) for path, each in walk(apart.plain) if is_array(each)]
    unwanted = stored - {owner_of(name, stored) for name in wanted}
    present = {owner_of(name, own) for name in wanted}
    present |= {
        owner_of(name, unwanted) for name in rules.renamed(reader.contents.names()).values()
    }
    present -= {"", *(owner_of(pattern, present) for pattern in rules.only)}
    return rules._replace(skip=[*rules.skip, *map(glob.escape, sorted(present))])


def _is_holder(codec: Any) -> bool:
    return not codec.optional and codec.needs is not Needs.NOTHING


def _has_jax_arrays(tree: Any) -> bool:
    if isinstance(tree, Mapping | list | tuple):
        return any(map(_has_jax_arrays, tree.values() if isinstance(tree, Mapping) else tree))
    return is_array(tree) and is_immutable(tree) and not is_a(tree, "numpy", "ndarray")


def _with_arrays(tree: Any, arrays: Iterator[Any]) -> Any:
    """A copy of its containers, with the next of `arrays` in place of each array."""
    if isinstance(tree, Mapping):
        return {key: _with_arrays(each, arrays) for key, each in tree.items()}
    if isinstance(tree, list | tuple):
        parts = [_with_arrays(each, arrays) for each in tree]
        return parts if isinstance(tree, list) else tuple(parts)
    return next(arrays) if is_array(tree) else tree
