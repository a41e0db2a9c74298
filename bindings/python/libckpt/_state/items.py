"""The kinds of item in a state: what is saved of each, and how a resume puts it back."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple, Protocol

from .._arrays import errors_at, place_in, subscript
from .._native import Dict, Group, logger
from .._native import constants as c
from .._native.errors import failure, unsupported
from . import nested, objects
from .merge import Merge
from .module_state import ModuleState
from .modules import Trainable, is_module
from .objects import Apart, Rebuilder, stateful, table
from .optimizers.placement import Placement, replacing_state
from .parameters import walk
from .rng import GlobalGenerators, as_generator
from .shards import Shards, may_be_sharded
from .trainable import loading
from .unfilled import Unfilled

_EXAMPLE = '{"model": model, "optimizer": optimizer}'


class Target(NamedTuple):
    flat: Dict  # What C loads.
    flags: int
    finish: Callable[[], None]  # Completes the load.
    shards: Shards | None = None
    saved: Callable[[], Any] = dict  # The tree of an object, which may be changed before `prepare`.
    claim: Callable[[], None] = lambda: None  # Called for every item before any `prepare`.
    prepare: Callable[[], None] = lambda: None  # Called for every item before any `finish`.
    placement: Placement | None = None
    known: Apart | None = None  # The objects that a resume finds in the item, if it can tell.


class Item(Protocol):
    def value(self) -> Any:
        """The tree to save, which may hold objects."""

    def target(self) -> contextlib.AbstractContextManager[Target]:
        """What to load into, without touching anything yet."""


def items_of(state: Any) -> dict[str, Item]:
    """Modules come first, since an optimizer follows its parameters off the meta device.

    Generators come last, since loading the others may draw from them.
    """
    if not isinstance(state, Mapping) or hasattr(state, "__dict__") and "_metadata" in vars(state):
        kind = "state_dict()" if isinstance(state, Mapping) else type(state).__name__
        raise unsupported(f"a state is a dict of items such as {_EXAMPLE}, not a {kind}")
    ordered = sorted(state.items(), key=lambda it: _only(it[1], _is_generator) - is_module(it[1]))
    rebuilder = Rebuilder()
    return {name: _item(state, name, value, rebuilder) for name, value in ordered}


def per_rank_items(state: Mapping[str, Any], per_rank: Collection[str]) -> set[str]:
    """The names of the items that are saved separately for each rank."""
    return {name for name, value in state.items() if name in per_rank or _only(value, is_per_rank)}


def is_per_rank(value: object) -> bool:
    return _is_generator(value) or stateful.is_loader(value)


def is_value(item: Any) -> bool:
    """Whether it is stored as it is, and not through a state_dict() of its own."""
    return objects.has_own_codec(item) or not (is_module(item) or stateful.is_stateful(item))


def names_by_field(item: Any) -> bool:
    """The other items are those that 1.0 accepted, whose tensors must keep their names."""
    return is_value(item) and not isinstance(item, Mapping)


def module_to_resume(
    item: Item, module: Any, header: loading.Header | None, group: Group, device: Any
) -> Item:
    """Collective. The `item` of a `module`, fitted to the `header` of what is stored, if any."""
    if not isinstance(item, _Module):
        return item
    if header:
        shapes = {name: shape for name, (_, shape) in header.forms.items()}
        item.state.leave_to_loaders(shapes, is_whole=not header.metadata)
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
    with errors_at(item.where):
        item.state.materialise(device)
    return item


def _only(value: Any, test: Callable[[Any], bool]) -> bool:
    """Whether `value` passes the test, or is a list or dict of things that do."""
    if type(value) not in (dict, list, tuple):
        return test(value)
    return bool(value) and all(map(test, value.values() if isinstance(value, dict) else value))


def _is_generator(value: object) -> bool:
    return isinstance(value, GlobalGenerators) or as_generator(value) is not None


def _item(state: Mapping[str, Any], name: str, value: Any, rebuilder: Rebuilder) -> Item:
    if not isinstance(name, str):
        raise unsupported(f"the name of an item must be a str, not {name!r}")
    where = subscript("state", name)
    if is_value(value):
        return _Value(state, name, rebuilder)
    return (
        _Module(value, where, rebuilder) if is_module(value) else _Object(value, where, rebuilder)
    )


def _marked(tree: Any, flat: Dict) -> Any:
    return objects.marked(tree, table.decode(flat.metadata()))


class _Module:
    def __init__(self, module: Any, where: str, rebuilder: Rebuilder) -> None:
        self.state, self.where = ModuleState(module), where
        self._module, self._rebuilder = module, rebuilder

    def value(self) -> Any:
        return self.state.entries

    def rebuilt(self, saved: Any) -> Any:
        return self._rebuilder.copy(saved, self.state.entries, self.where)

    @contextlib.contextmanager
    def target(self) -> Iterator[Target]:
        state, unfilled = self.state, Unfilled(self._module)

        def finish(load: Callable[[], None]) -> None:
            load()
            unfilled.settle(self.where)

        if state.fillable and not state.packed:
            with nested.targets(state.entries, self.where) as flat:
                yield Target(flat, 0, lambda: finish(state.commit))
            return
        fixed = objects.targets_in(state.fixed, self.where, by_field=False, lenient=False)
        with Merge(fixed.plain, self.where) as merge:
            saved = functools.cache(lambda: self._checked(_marked(merge.saved(), merge.flat)))
            yield Target(
                merge.flat, merge.flags, lambda: finish(lambda: self._load(saved())), prepare=saved
            )

    def _checked(self, saved: Any) -> Any:
        with errors_at(self.where):
            self.state.require_names(saved)
        return self.rebuilt(saved)

    def _load(self, saved: Any) -> None:
        with errors_at(self.where):
            self.state.load(saved)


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
                lambda: self._load.load(flat.metadata(), saved(), self._whole.rebuilt),
                shards,
                claim=lambda: self._load.check(flat.metadata(), saved()),
            )


class _Value:
    """A dict, or anything else that has no state_dict(). One that cannot change is replaced."""

    def __init__(self, state: Mapping[str, Any], name: str, rebuilder: Rebuilder) -> None:
        self._state, self._name, self._rebuilder = state, name, rebuilder
        self._live, self._where = state[name], subscript("state", name)
        self._is_dict = isinstance(self._live, MutableMapping)
        self._result: Any = None
        self._changes: Callable[[], None] = lambda: None

    def value(self) -> Any:
        return self._live

    @contextlib.contextmanager
    def target(self) -> Iterator[Target]:
        live, where = self._live, self._where
        known = objects.targets_in(
            live, where, by_field=names_by_field(live), lenient=self._is_dict
        )
        if not isinstance(self._state, MutableMapping) and not objects.changes_in_place(live):
            raise unsupported(f"a resume replaces {where}, so the state must be a plain dict")
        self._rebuilder.learn(known.found)
        self._warn_of_copies()
        with Merge(known.plain, where) as merge:
            saved = functools.cache(lambda: _marked(merge.saved(), merge.flat))
            yield Target(
                merge.flat,
                merge.flags,
                self._finish,
                saved=saved,
                claim=lambda: self._claim(saved(), known, table.decode(merge.flat.metadata())),
                prepare=lambda: self._prepare(saved()),
                known=known,
            )

    def _warn_of_copies(self) -> None:
        for path, value in walk(self._live) if type(self._live) is not tuple else ():
            if isinstance(value, dict) and (owner := _state_dict_owner(value)):
                logger.warning(
                    "%s is a state_dict(), so the %s itself is not resumed; give the %s as the "
                    "item, or give {} and hand that to its load_state_dict() afterwards",
                    place_in(self._where, path),
                    owner,
                    owner,
                )
                return

    def _claim(self, saved: Any, known: Apart, rows: list[table.Row] | None) -> None:
        """A program holds its dicts, so unlike their parts they are not replaced by copies."""
        self._rebuilder.owners.add(known.found, rows or ())
        if not self._is_dict:
            return
        if not isinstance(saved, dict) and rows is None:
            message = f"{self._where} is a dict, but was saved as a {type(saved).__name__}"
            raise failure("mismatch", message)
        if not self._rebuilder.claim(self._live, saved):
            raise failure(
                "mismatch",
                f"{self._where} is the same dict as another item, but they were saved with "
                "different values; give it a dict of its own, as by a copy",
            )

    def _prepare(self, saved: Any) -> None:
        # An empty dict takes the parts of an object, as Checkpoint.load() gives them.
        lenient = type(self._live) is dict and not self._live and table.is_object(saved)
        self._result = self._rebuilder.merge(saved, self._live, self._where, lenient=lenient)
        self._changes = self._rebuilder.take_actions()

    def _finish(self) -> None:
        self._changes()
        if self._result is not self._live:
            self._state[self._name] = self._result  # type: ignore[index]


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
    def __init__(self, value: Any, where: str, rebuilder: Rebuilder) -> None:
        self._value, self._where, self._rebuilder = value, where, rebuilder
        with errors_at(where):
            stateful.loader_of(value)

    def value(self) -> Any:
        return stateful.state_of(self._value)

    @contextlib.contextmanager
    def target(self) -> Iterator[Target]:
        value = self._value
        shards = Shards(value, self._parts(), self._where) if may_be_sharded() else None
        placement = Placement.of(value)
        with Dict() as flat:
            saved = functools.cache(lambda: _tree_of(flat, shards, placement))

            def finish() -> None:
                with replacing_state(value, saved()):
                    self._finish(saved(), table.KEY in flat.metadata())

            yield Target(flat, c.ITEM_ALLOCATE, finish, shards, saved, placement=placement)

    def _parts(self) -> Any:
        live = stateful.state_if_any(self._value)
        return objects.targets_in(live, self._where, by_field=False, lenient=True).plain

    def _finish(self, saved: Any, has_table: bool) -> None:
        live = stateful.state_if_any(self._value)
        if has_table:
            self._rebuilder.learn_from(live, self._where)
        typed = self._rebuilder.copy(saved, live, self._where)
        with errors_at(self._where):
            stateful.load_state(self._value, typed)


def _tree_of(flat: Dict, shards: Shards | None, placement: Placement | None = None) -> Any:
    if placement:
        convert = shards.wrap if shards else lambda _, array: array
        tree = nested.unflatten_through(flat, convert, placement.arrays)
    else:
        tree = nested.unflatten_through(flat, shards.wrap) if shards else nested.unflatten(flat)
    return _marked(tree, flat)
