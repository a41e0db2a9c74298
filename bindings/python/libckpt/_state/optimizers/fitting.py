"""What a save records of optimizers and schedulers, and how a resume fits their state by it.

The record lies in each item's metadata, which a version that does not know it ignores.
"""

from __future__ import annotations

import functools
import json
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from ..._arrays import subscript
from .. import objects, parameters
from ..foresight import Foresight
from ..items import is_value, names_by_field
from ..modules import is_module, plain_parameters, unwrap
from ..parameters import Names, mismatch
from ..parts import (
    Part,
    Path,
    assumed_parts,
    candidates,
    is_object,
    is_paddle_optimizer,
    is_torch_optimizer,
    tree_and_parts,
)
from . import kinds, lists, matching, settings
from .matching import Matching

# The first two are followed by the part's path within the item, if it has one.
_PARAMETERS, _BUILT, _ORDER = "libckpt.parameters", "libckpt.built", "libckpt.order"


class Saved(NamedTuple):
    """One stored item. Fitting changes the tree of an object."""

    tree: Callable[[], Any]
    metadata: Mapping[str, str]


class Fit(NamedTuple):
    # By item and by the prefix of an optimizer's tensors, the numbers of Matching.
    numbers: dict[str, dict[str, dict[int, int]]]
    warnings: list[str]
    optimizers: list[tuple[Any, Collection[int]]]  # For aliases.kept().


class Earlier:
    """What one run remembers from its resumes and saves."""

    def __init__(self) -> None:
        self.items: set[str] = set()
        self.modules: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self.warned_of_unsaved = False
        self.foresight = Foresight()

    def models_of(self, parts: list[Any]) -> dict[str, Any]:
        """The modules that were resumed, and that one of these optimizers trains."""
        held = {
            id(each)
            for optimizer in filter(is_torch_optimizer, parts)
            for group in optimizer.param_groups
            for each in group["params"]
        }
        return {
            name: module
            for name, module in self.modules.items()
            if any(id(each) in held for _, each in plain_parameters(module))
        }


def describe(
    item: Any, state_dict: Callable[[], Any], names: Names, is_known: bool
) -> tuple[Any, dict[str, str]]:
    """The tree of an item, which `state_dict` gives, and its metadata."""
    if is_module(item):
        return state_dict(), {}
    tree, parts = tree_and_parts(item, state_dict)
    metadata = {}
    for part in parts:
        live, own = part.live, part.within(tree)
        record = kinds.describe(live) | settings.describe(live, own, is_known)
        if is_torch_optimizer(live) and (in_place := settings.rates_in_place(live)):
            record["in_place"] = in_place
        metadata[_key(_BUILT, part)] = json.dumps(record, sort_keys=True)
        if is_torch_optimizer(live) and matching.is_numbered(own):
            listed = matching.torch_parameters(live, names)
        else:
            listed = matching.paddle_parameters(live, names) if is_paddle_optimizer(live) else []
        if listed:
            metadata[_key(_PARAMETERS, part)] = parameters.encode(listed)
    if names.modules and (order := lists.describe(tree, [part.path for part in parts], names)):
        metadata[_ORDER] = json.dumps(order)
    return tree, metadata


class Fitting:
    """One resume. Make it after the items, and before anything is loaded."""

    def __init__(
        self,
        state: Mapping[str, Any],
        rank: int,
        ranks: int,
        per_rank: Collection[str],
        earlier: Earlier,
    ) -> None:
        self._state, self._ranks = state, ranks
        # Were each rank to open all the files of an item, the reads would grow as ranks squared.
        self._own = per_rank if rank else state.keys()
        self._orders: set[tuple[str, str]] = set()  # Those that have passed, with their items.
        parts = []
        self._live: dict[str, Callable[[], tuple[Any, list[Part]]]] = {}
        for name, item in state.items():
            if found := candidates(item):
                parts += found
                for each in found:
                    settings.observe(each)
                # A wrapper's state_dict() may do much, so a first start does not call it. But it
                # may wait for the other ranks, and only rank 0 looks at the headers.
                self._live[name] = functools.cache(functools.partial(_look_at, item))
                if ranks > 1:
                    self._live[name]()
        self._names = Names({**earlier.models_of(parts), **state})
        earlier.items.update(state)
        earlier.modules.update(
            (name, unwrap(each)) for name, each in state.items() if is_module(each)
        )

    @property
    def items(self) -> list[str]:
        """Those that may fail to fit."""
        others = [name for name, item in self._state.items() if not is_module(item)]
        return others if self._names.modules or self._live else []

    @property
    def own_items(self) -> list[str]:
        """Those of them whose headers this rank looks at."""
        return [name for name in self.items if name in self._own]

    def has_parts(self, name: str) -> bool:
        return name in self._live

    def fit(self, saved: Mapping[str, Saved], final: bool) -> Fit:
        """Raises a mismatch, or changes the trees so that load_state_dict() takes them rightly.

        Options are compared only if it is `final`, which a look at the headers is not.
        """
        result = Fit({}, [], [])
        jobs = [
            (name, part) for name in saved if name in self._live for part in self._live[name]()[1]
        ]
        matchings: dict[int, Matching] = {}  # By the identity of an optimizer's groups.
        # A scheduler follows the groups of its optimizer, which therefore goes first.
        for name, part in sorted(jobs, key=lambda job: not is_torch_optimizer(job[1].live)):
            self._fit_part(name, part, saved[name], matchings, result, final)
        for name, each in saved.items():
            self._check_lists(name, each, result, final)
        if final:
            counts = {each.saved_groups for each in matchings.values() if each.regroups}
            result.warnings.extend(self._kept_by_group(saved, sorted(counts))[:1])
        return result

    def _kept_by_group(self, saved: Mapping[str, Saved], counts: list[int]) -> list[str]:
        found = (
            (name, matching.find_by_group(each.tree(), count, self._fitted_paths(name)))
            for count in counts
            for name, each in saved.items()
        )
        return [
            f"an optimizer's parameter groups have changed places, and {_where(name, path)} may "
            "have a value for each, which is resumed in the former order; if so, rearrange it "
            "after this resume, or build the groups as before"
            for name, path in found
            if path is not None
        ]

    def _fitted_paths(self, name: str) -> list[Path]:
        parts = self._live[name]()[1] if name in self._live else []
        return [path for part in parts for path in matching.fitted_paths(part.live, part.path)]

    def _fit_part(
        self,
        name: str,
        part: Part,
        saved: Saved,
        matchings: dict[int, Matching],
        result: Fit,
        final: bool,
    ) -> None:
        live, tree, where = part.live, part.within(saved.tree()), _where(name, part.path)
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
                matching.fit_paddle(live, tree, recorded, self._names, where)
        elif not is_torch_optimizer(live):
            groups = getattr(getattr(live, "optimizer", None), "param_groups", None)
            matched = matchings.get(id(groups))
            if matched and matched.regroups and isinstance(tree, dict):
                matching.regroup_scheduler(tree, matched, where)
                was = None  # Its options for each group are in the former order.
        elif matching.is_numbered(tree):
            matched = matching.fit_torch(live, tree, recorded, self._names, where)
            matchings[id(live.param_groups)], sources = matched, matched.sources
            in_place = (was or {}).get("in_place", ())
            filled = [index for index, source in enumerate(sources) if source in in_place]
            result.optimizers.append((live, filled))
            if matched.numbers:
                prefix = "".join(f"{key}." for key in (*part.path, "state"))
                result.numbers.setdefault(name, {})[prefix] = matched.numbers
        if final:
            result.warnings.extend(settings.changes(live, tree, was or {}, sources, where))

    def _check_lists(self, name: str, saved: Saved, result: Fit, final: bool) -> None:
        item, where = self._state[name], subscript("state", name)
        may_look = is_object(item) and (final or self._ranks == 1)
        order = saved.metadata.get(_ORDER)
        # Only once, since the load overwrites the values that may have shown it to be right.
        if order and name in self._own and (name, order) not in self._orders:
            lists.check_order(json.loads(order), item, self._names, where)
            self._orders.add((name, order))
        if (
            may_look
            and self._names.modules
            and name not in self._live
            and lists.has_lists(saved.tree())
        ):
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
        if is_value(item):
            return tree_and_parts(item, lambda: _parts_of(item))
        return tree_and_parts(item, item.state_dict)
    except Exception:  # Some objects have no state to show until they are used.
        return None, assumed_parts(item)


def _parts_of(item: Any) -> Any:
    return objects.take_apart(item, "state", by_field=names_by_field(item), abstract=True).plain


def _own(part: Part, tree: Any) -> Any:
    """The live state of a part. An optimizer that cannot give it still has its groups."""
    if tree is None and is_torch_optimizer(part.live):
        return {"param_groups": part.live.param_groups}
    return part.within(tree)


def _key(kind: str, part: Part) -> str:
    return ".".join(map(str, (kind, *part.path)))


def _where(name: str, path: Path) -> str:
    where = subscript("state", name)
    for key in path:
        where = subscript(where, key)
    return where
