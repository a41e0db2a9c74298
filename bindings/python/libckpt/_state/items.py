"""The kinds of item in a state: what is saved of each, and how a resume puts it back."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple, Protocol

from .._arrays import subscript
from .._native import Dict, Group, logger
from .._native import constants as c
from .._native.errors import failure, unsupported
from . import nested, optimizers
from .devices import like_twins
from .merge import Merge, Visited
from .modules import ModuleState, Trainable, is_a, is_module
from .parameters import walk
from .placement import Placement, replacing_state
from .rng import GlobalGenerators, as_generator
from .shards import Shards, may_be_sharded
from .trainable import loading

_EXAMPLE = '{"model": model, "optimizer": optimizer}'
_LOAD_ERRORS = (IndexError, KeyError, RuntimeError, TypeError, ValueError)


class Target(NamedTuple):
    flat: Dict  # What C loads.
    flags: int
    finish: Callable[[], None]  # Completes the load.
    shards: Shards | None = None
    saved: Callable[[], Any] = dict  # The tree of an object, which may be changed before `finish`.
    claim: Callable[[], None] = lambda: None  # Called for every item before any `finish`.
    placement: Placement | None = None


class Item(Protocol):
    def value(self) -> Any:
        """The tree to save."""

    def target(self) -> contextlib.AbstractContextManager[Target]:
        """What to load into, without touching anything yet."""


def items_of(state: Any) -> dict[str, Item]:
    """The items of `state`. Generators come last, since loading the others may draw from them."""
    if not isinstance(state, Mapping):
        raise unsupported(
            f"a state is a dict of items such as {_EXAMPLE}, not a {type(state).__name__}"
        )
    ordered = sorted(state.items(), key=lambda pair: _is_generator(pair[1]))
    visited: Visited = {}
    return {name: _item(name, value, visited) for name, value in ordered}


def per_rank_items(state: Mapping[str, Any], per_rank: Collection[str]) -> set[str]:
    """The names of the items that are saved separately for each rank."""
    own = (name for name, value in state.items() if _is_generator(value) or _is_loader(value))
    return {*own, *(name for name in state if name in per_rank)}


def module_to_resume(item: Item, module: Any, header: loading.Header | None, group: Group) -> Item:
    """Collective. The `item` of a `module`, fitted to the `header` of what is stored, if any."""
    assert isinstance(item, _Module)
    if header and header.metadata:
        load = loading.PartialLoad(module, item.state, group, item.where)
        load.check_header(header)
        return _PartOfModule(load, item)
    if isinstance(module, Trainable):
        loading.fix_base(module, item.state, group, has_checkpoint=header is not None)
        if header is None:
            loading.drop_wrappers(module, item.state)
    elif header:
        loading.note_whole_resume(module)
    return item


def _is_loader(value: object) -> bool:
    return is_a(value, "torch.utils.data", "DataLoader") or is_a(value, "torchdata.nodes", "Loader")


def _is_generator(value: object) -> bool:
    return isinstance(value, GlobalGenerators) or as_generator(value) is not None


def _item(name: str, value: Any, visited: Visited) -> Item:
    if not isinstance(name, str):
        raise unsupported(f"the name of an item must be a str, not {name!r}")
    where = subscript("state", name)
    if is_module(value):
        return _Module(value, where)
    if isinstance(value, Mapping) and not hasattr(type(value), "state_dict"):
        return _Dict(value, where, visited)
    stateful = as_generator(value) or value
    if callable(getattr(stateful, "state_dict", None)):
        return _Object(stateful, where)
    raise unsupported(
        f"{where} is of type {type(value).__name__}, but an item is an object with state_dict(), a "
        f"random generator or a dict, as in {_EXAMPLE}; put tensors and numbers inside a dict"
    )


class _Module:
    def __init__(self, module: Any, where: str) -> None:
        self.state, self.where = ModuleState(module), where

    def value(self) -> Any:
        return self.state.entries

    @contextlib.contextmanager
    def target(self) -> Iterator[Target]:
        if self.state.fillable:
            with nested.targets(self.state.entries, self.where) as flat:
                yield Target(flat, 0, self.state.commit)
        else:
            with Merge(self.state.fixed, self.where) as merge:
                yield Target(merge.flat, merge.flags, lambda: self._load(merge.saved()))

    def _load(self, saved: Any) -> None:
        for names, side in zip(self.state.compare(saved), ("module", "checkpoint"), strict=True):
            if names:
                raise failure("mismatch", f'{self.where}: "{names[0]}" is only in the {side}')
        self.state.load(like_twins(saved, self.state.entries))


class _PartOfModule:
    def __init__(self, load: loading.PartialLoad, whole: _Module) -> None:
        self._load, self._whole = load, whole

    def value(self) -> Any:
        return self._whole.value()

    @contextlib.contextmanager
    def target(self) -> Iterator[Target]:
        live = self._whole.value()
        shards = Shards(None, live, self._whole.where) if may_be_sharded() else None
        with Dict() as flat:
            saved = functools.cache(lambda: _tree_of(flat, shards))
            yield Target(
                flat,
                c.ITEM_ALLOCATE,
                lambda: self._load.load(flat.metadata(), saved()),
                shards,
                claim=lambda: self._load.check(flat.metadata(), saved()),
            )


class _Dict:
    def __init__(self, live: Mapping[Any, Any], where: str, visited: Visited) -> None:
        self._live, self._where, self._visited = live, where, visited

    def value(self) -> Any:
        return self._live

    @contextlib.contextmanager
    def target(self) -> Iterator[Target]:
        if not isinstance(self._live, MutableMapping):
            raise unsupported(f"{self._where} cannot be updated in place; put it inside a dict")
        for path, value in walk(self._live):
            if not isinstance(value, Mapping) or not (owner := _state_dict_owner(value)):
                continue
            logger.warning(
                "%s is a state_dict(), so the %s itself is not resumed; give the %s as the item, "
                "or give {} and hand that to its load_state_dict() afterwards",
                functools.reduce(subscript, path, self._where),
                owner,
                owner,
            )
            break
        with Merge(self._live, self._where) as merge:
            yield Target(
                merge.flat,
                merge.flags,
                lambda: merge.apply(self._visited),
                saved=lambda: self._visited[id(self._live)][1],
                claim=lambda: merge.claim(self._visited),
            )


def _state_dict_owner(live: Mapping[Any, Any]) -> str | None:
    """Recognises the state_dict() of a torch optimizer or scheduler, which is only a copy."""
    if "last_epoch" in live and "_last_lr" in live:
        return "scheduler"
    match live:
        # That of torch.distributed.checkpoint has names for parameters, and is loaded separately.
        case {"state": _, "param_groups": [{"params": [int(), *_]}, *_]}:
            return "optimizer"
    return None


class _Object:
    def __init__(self, stateful: Any, where: str) -> None:
        self._stateful, self._where = stateful, where
        loaders = (getattr(stateful, name, None) for name in ("load_state_dict", "set_state_dict"))
        load = next(filter(callable, loaders), None)
        if load is None:
            raise unsupported(f"{where} could never be resumed; give it a load_state_dict()")
        self._load = load

    def value(self) -> Any:
        return self._stateful.state_dict()

    @contextlib.contextmanager
    def target(self) -> Iterator[Target]:
        shards = Shards(self._stateful, self._live(), self._where) if may_be_sharded() else None
        placement = Placement.of(self._stateful)
        with Dict() as flat:
            saved = functools.cache(lambda: _tree_of(flat, shards, placement))

            def finish() -> None:
                with replacing_state(self._stateful, saved()):
                    self._finish(saved())

            yield Target(flat, c.ITEM_ALLOCATE, finish, shards, saved, placement=placement)

    def _live(self) -> Any:
        try:
            return self.value()
        except Exception:  # Some objects have no state to show until they are used.
            return None

    def _finish(self, saved: Any) -> None:
        live = self._live()
        saved = like_twins(saved, live)
        if is_a(self._stateful, "paddle.optimizer", "Optimizer"):
            optimizers.name_master_weights(saved)
        typed = nested.restore_classes(saved, live)
        try:
            self._load(typed)
        except Exception as error:
            if type(error) not in _LOAD_ERRORS:
                raise  # The caller may be catching this particular class.
            message = f"{self._where}: load_state_dict() refuses what was saved: {error}"
            raise failure("mismatch", message, builtin=type(error)) from error
        if is_a(self._stateful, "torch.optim", "Optimizer"):
            optimizers.undo_casts(self._stateful, saved)


def _tree_of(flat: Dict, shards: Shards | None, placement: Placement | None = None) -> Any:
    if placement:
        convert = shards.wrap if shards else lambda _, array: array
        return nested.unflatten_through(flat, convert, placement.arrays)
    return nested.unflatten_through(flat, shards.wrap) if shards else nested.unflatten(flat)
