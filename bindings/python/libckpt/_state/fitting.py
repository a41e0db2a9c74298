"""What a save records of optimizers and schedulers, and how a resume fits their state by it.

The record lies in each item's metadata, which a version that does not know it ignores.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .._arrays import subscript
from . import kinds, lists, optimizers, parameters, settings
from .modules import is_module
from .optimizers import Matching
from .parameters import Names, mismatch
from .parts import (
    Part,
    assumed_parts,
    candidates,
    is_object,
    is_paddle_optimizer,
    is_torch_optimizer,
    tree_and_parts,
)

# The first two are followed by the part's path within the item, if it has one.
_PARAMETERS, _BUILT, _ORDER = "libckpt.parameters", "libckpt.built", "libckpt.order"


class Saved(NamedTuple):
    """One stored item. Only an object's tree is asked for, and fitting changes it."""

    tree: Callable[[], Any]
    metadata: Mapping[str, str]


class Fit(NamedTuple):
    # By item and by the prefix of an optimizer's tensors, the numbers of Matching.
    numbers: dict[str, dict[str, dict[int, int]]]
    warnings: list[str]


def describe(item: Any, state_dict: Callable[[], Any], names: Names) -> tuple[Any, dict[str, str]]:
    """The tree of an item, which `state_dict` gives, and its metadata."""
    if is_module(item):
        return state_dict(), {}
    tree, parts = tree_and_parts(item, state_dict) if is_object(item) else (state_dict(), [])
    metadata = {}
    for part in parts:
        live, own = part.live, part.within(tree)
        metadata[_key(_BUILT, part)] = json.dumps(
            kinds.describe(live) | settings.describe(live, own), sort_keys=True
        )
        if is_torch_optimizer(live) and optimizers.is_numbered(own):
            listed = optimizers.torch_parameters(live, names)
        else:
            listed = optimizers.paddle_parameters(live, names) if is_paddle_optimizer(live) else []
        if listed:
            metadata[_key(_PARAMETERS, part)] = parameters.encode(listed)
    if names.modules and (order := lists.describe(tree, [part.path for part in parts], names)):
        metadata[_ORDER] = json.dumps(order)
    return tree, metadata


class Fitting:
    """One resume. Make it after the items, and before anything is loaded."""

    def __init__(self, state: Mapping[str, Any], ranks: int) -> None:
        self._state, self._names, self._ranks = state, Names(state), ranks
        self._live: dict[str, Callable[[], tuple[Any, list[Part]]]] = {}
        for name, item in state.items():
            if found := candidates(item) if is_object(item) else []:
                for each in found:
                    settings.observe(each)
                # A wrapper's state_dict() may do much, so a first start does not call it. But it
                # may wait for the other ranks, and only rank 0 looks at the headers.
                self._live[name] = functools.cache(functools.partial(_look_at, item))
                if ranks > 1:
                    self._live[name]()

    @property
    def items(self) -> list[str]:
        """Those that may fail to fit."""
        others = [name for name, item in self._state.items() if not is_module(item)]
        return others if self._names.modules else list(self._live)

    def has_parts(self, name: str) -> bool:
        return name in self._live

    def fit(self, saved: Mapping[str, Saved], final: bool) -> Fit:
        """Raises a mismatch, or changes the trees so that load_state_dict() takes them rightly.

        Options are compared only if it is `final`, which a look at the headers is not.
        """
        result = Fit({}, [])
        jobs = [
            (name, part) for name in saved if name in self._live for part in self._live[name]()[1]
        ]
        matchings: dict[int, Matching] = {}  # By the identity of an optimizer's groups.
        # A scheduler follows the groups of its optimizer, which therefore goes first.
        for name, part in sorted(jobs, key=lambda job: not is_torch_optimizer(job[1].live)):
            self._fit_part(name, part, saved[name], matchings, result, final)
        for name, each in saved.items():
            self._check_lists(name, each, result, final)
        return result

    def _fit_part(
        self,
        name: str,
        part: Part,
        saved: Saved,
        matchings: dict[int, Matching],
        result: Fit,
        final: bool,
    ) -> None:
        live, tree, where = part.live, part.within(saved.tree()), _where(name, part)
        if tree is None:
            return  # The wrapper's layout has changed, and its own loader is the judge of that.
        was = json.loads(saved.metadata.get(_key(_BUILT, part), "null"))
        recorded = parameters.decode(saved.metadata.get(_key(_PARAMETERS, part), ""))
        result.warnings.extend(
            kinds.check(live, _own(part, self._live[name]()[0]), tree, was, where)
        )
        sources = None
        if is_paddle_optimizer(live):
            if recorded:
                optimizers.fit_paddle(live, tree, recorded, self._names, where)
        elif not is_torch_optimizer(live):
            groups = getattr(getattr(live, "optimizer", None), "param_groups", None)
            matching = matchings.get(id(groups))
            if matching and matching.regroups and isinstance(tree, dict):
                optimizers.regroup_scheduler(tree, matching, where)
                was = None  # Its options for each group are in the former order.
        elif optimizers.is_numbered(tree):
            matching = optimizers.fit_torch(live, tree, recorded, self._names, where)
            matchings[id(live.param_groups)], sources = matching, matching.sources
            if matching.numbers:
                prefix = "".join(f"{key}." for key in (*part.path, "state"))
                result.numbers.setdefault(name, {})[prefix] = matching.numbers
        if final:
            result.warnings.extend(settings.changes(live, tree, was or {}, sources, where))

    def _check_lists(self, name: str, saved: Saved, result: Fit, final: bool) -> None:
        item, where = self._state[name], subscript("state", name)
        may_look = is_object(item) and (final or self._ranks == 1)
        if _ORDER in saved.metadata:
            lists.check_order(json.loads(saved.metadata[_ORDER]), self._names, where)
        elif may_look and name not in self._live and lists.has_lists(saved.tree()):
            lists.check_shapes(_look_at(item)[0], saved.tree(), self._names, where)
        if name in result.numbers:
            paths = [part.path for part in self._live[name]()[1]]
            known = [(*path, key) for path in paths for key in ("state", "param_groups")]
            if lists.has_unnamed_tensors(saved.tree(), known):
                raise mismatch(
                    f"{where} keeps tensors by position beside its optimizer, whose parameters are "
                    "now in another order"
                )


def _look_at(item: Any) -> tuple[Any, list[Part]]:
    try:
        return tree_and_parts(item, item.state_dict)
    except Exception:  # Some objects have no state to show until they are used.
        return None, assumed_parts(item)


def _own(part: Part, tree: Any) -> Any:
    """The live state of a part. An optimizer that cannot give it still has its groups."""
    if tree is None and is_torch_optimizer(part.live):
        return {"param_groups": part.live.param_groups}
    return part.within(tree)


def _key(kind: str, part: Part) -> str:
    return ".".join(map(str, (kind, *part.path)))


def _where(name: str, part: Part) -> str:
    where = subscript("state", name)
    for key in part.path:
        where = subscript(where, key)
    return where
