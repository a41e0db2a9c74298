"""Everything that one save writes, checked and gathered into a C state."""

from __future__ import annotations

import functools
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .. import _native
from .._arrays import subscript
from .._native import constants as c
from .._native.errors import failure, unsupported
from .._state import arguments, foresight, nested, objects, pretrained
from .._state.frozen import Watcher, frozen_in
from .._state.items import Item, is_value, items_of, names_by_field, per_rank_items
from .._state.modules import is_module, owner_of
from .._state.objects import Apart
from .._state.optimizers import fitting, unsaved
from .._state.parameters import Names
from .._state.roles import role_in, role_of, saved_role
from .._state.trainable import Trainable, split
from .._state.weights import encode as encode_training
from .._state.weights import training_parts
from . import written_items
from .borrowing import BorrowPlan


class SaveContents(_native.State):
    """Building it writes nothing. If it `needs_folder`, call `write` and then `complete`.

    A background save has no folder yet, and calls `attach_generated_files` instead. Only rank 0
    looks at the files and configs.
    """

    def __init__(
        self,
        state: Mapping[str, Any],
        metrics: Mapping[str, Any] | None,
        files: Any,
        weights: Collection[str] | None,
        per_rank: Collection[str],
        group: _native.Group,
        earlier: fitting.Earlier,
        copy: bool = True,
        watcher: Watcher | None = None,
    ) -> None:
        super().__init__()
        is_rank_0 = group.rank == 0
        self._attached: set[str] = set()
        self._savers: list[tuple[str, Any]] = []  # Each with its folder in the checkpoint.
        for name, value in arguments.scores(metrics).items():
            self.set_metric(name, value)
        items, per_rank_names = items_of(state), per_rank_items(state, per_rank)
        self.borrow_plan = None if copy else BorrowPlan(state)
        names, trees, parts, flats, kept = Names(state), {}, {}, {}, {}
        # Not `names`, which must wait for the state_dict() of each object.
        frozen = watcher.look(Names(state)) if watcher else {}
        for name, item in items.items():
            live, is_own, where = state[name], name in per_rank_names, subscript("state", name)
            sharers = _native.Group() if is_own else group
            trees[name], apart, record = _describe(name, live, item, names, sharers, earlier)
            volatile = self.borrow_plan.volatile_in(name, live) if self.borrow_plan else None
            marked = frozen_in(name, live, apart.plain, frozen) if frozen else ()
            flat = flats[name] = nested.flatten(
                apart.plain, where, volatile=volatile, frozen=marked, in_order=apart.is_ordered
            )
            if is_value(live):
                parts[name] = apart
                earlier.foresight.check_tensors(name, flat)
            if training := training_parts(live, apart):
                kept[name] = [each for each in flat.names() if not owner_of(each, training)]
            flat.set_metadata(record | encode_training(training))
            role = saved_role(name, weights, state, apart)
            self.add(name, flat, role | (c.ITEM_PER_RANK if is_own else 0))
        for name, rows in objects.sharing.rows_by_item(parts).items():
            if len(rows) > len(parts[name].found):
                flats[name].set_metadata(objects.table.encode(rows))
        for label, source in _attachments(files if is_rank_0 else ()):
            self._attach(label, source)
        self.unsaved = None  # A warning, unless the files may have the tensor.
        if (
            is_rank_0
            and not earlier.warned_of_unsaved
            and not any(is_module(saver) for _, saver in self._savers)
        ):
            self.unsaved = unsaved.find(state, trees, names)
        self._weights = weights if is_rank_0 else None
        self._written: set[str] = set()  # The items that the savers wrote.
        self._exports = None
        if is_rank_0:
            self._exports = pretrained.Exports(state, trees, _exported(state, weights), kept)

    @property
    def needs_folder(self) -> bool:
        return bool(self._savers) or bool(self._exports)

    def write(self, folder: Path) -> None:
        """Has the objects with save_pretrained() write into the staging folder."""
        for name, saver in self._savers:
            (folder / name).mkdir(parents=True, exist_ok=True)
            saver.save_pretrained(str(folder / name))
        if self._savers:
            self._written.update(item for item, _ in written_items.files_in(folder))

    def complete(self, folder: Path) -> None:
        """Adds the configs that nobody else gave, and the roles of the items that others wrote."""
        self._attach_exports(folder)
        for name in filter(None, dict(self._savers)):
            self.attach(name, None)
        for item, file in written_items.files_in(folder) if self._weights is not None else ():
            self.attach(file.name, None, self._role_of_written(item))

    def attach_generated_files(self, group: _native.Group) -> None:
        """Takes into memory what would have been written into the staging folder. Collective."""
        items = {}
        if self._savers:
            with tempfile.TemporaryDirectory(prefix="libckpt-") as scratch:
                folder = Path(scratch)
                self.write(folder)
                for item, file in written_items.files_in(folder):
                    items[item] = written_items.extract(file), self._role_of_written(item)
                for file in filter(Path.is_file, sorted(folder.rglob("*"))):
                    self._attach(str(file.relative_to(folder)), file.read_bytes())
        self._attach_exports(None)
        self.add_from_rank_0(items, group)

    def add_from_rank_0(
        self, items: dict[str, tuple[_native.Dict, int]], group: _native.Group
    ) -> None:
        """Collective. Adds the `items` that rank 0 gives, each with its role."""
        for item, (flat, role) in written_items.share(items, group).items():
            self.add(item, flat, role)

    def _role_of_written(self, item: str) -> int:
        """`weights` chooses among the state's items. A model in `files` is weights anyway."""
        if item in self._written and role_of(item, None) == c.ITEM_WEIGHTS:
            return c.ITEM_WEIGHTS
        return role_of(item, self._weights)

    def _attach_exports(self, folder: Path | None) -> None:
        def is_given(name: str) -> bool:
            # Nothing can be added inside an attached folder.
            places = {name, *map(str, Path(name).parents)}
            return bool(places & self._attached or (folder and (folder / name).exists()))

        for name, data in self._exports.files(is_given).items() if self._exports else ():
            self.attach_bytes(name, data)

    def _attach(self, name: str | None, source: Any) -> None:
        if hasattr(source, "save_pretrained"):
            if name is not None:
                with _native.State() as probe:
                    probe.attach(name, None)  # C checks that the name stays inside the checkpoint.
            self._savers.append((name or "", source))
        elif isinstance(source, str | os.PathLike):
            self.attach(name, source)
            self._reserve_name(name or Path(source).name)
        elif name is not None and isinstance(source, bytes | bytearray | memoryview):
            self.attach_bytes(name, bytes(source))
            self._reserve_name(name)
        else:
            raise unsupported(
                f"files holds a value of type {type(source).__name__}; give paths, objects with "
                "save_pretrained(), or a dict from names to those or to bytes"
            )

    def _reserve_name(self, name: str) -> None:
        """C would let the second replace the first, which suits only a state that is reused."""
        if name in self._attached:
            raise failure("exists", f'two files would be "{name}"; name them, as in {{name: path}}')
        self._attached.add(name)


def _describe(
    name: str, live: Any, item: Item, names: Names, group: _native.Group, earlier: fitting.Earlier
) -> tuple[Any, Apart, dict[str, str]]:
    """Collective. The tree of an item, the same with its objects taken apart, and its metadata."""
    where, is_known = subscript("state", name), name in earlier.items
    if is_value(live):
        by_field = names_by_field(live)
        parts = functools.cache(lambda: objects.take_apart(live, where, by_field=by_field))
        tree, record = fitting.describe(live, lambda: parts().plain, names, is_known)
        apart = parts()
        record |= objects.table.encode([]) if by_field else {}  # It may take the place of a dict.
    else:
        tree, record = fitting.describe(live, item.value, names, is_known)
        if isinstance(live, Trainable):
            tree, record = split(live, tree, names, group, where)
        apart = objects.take_apart(tree, where)
    earlier.items.add(name)
    earlier.foresight.check(name, live, apart)
    if group.ranks > 1:
        foresight.require_own_items(name, apart)
    return tree, apart, record | apart.metadata()


def _exported(state: Mapping[str, Any], weights: Collection[str] | None) -> list[str]:
    """The items that an export is likely to use, and that a config must therefore describe."""
    if "model" in state:
        return ["model"]
    return [name for name in state if role_in(name, weights, state) == c.ITEM_WEIGHTS]


def _attachments(files: Any) -> Iterator[tuple[str | None, Any]]:
    """Each source in `files`, with its name if it was given one."""
    single = isinstance(files, str | bytes | Mapping) or hasattr(files, "save_pretrained")
    for entry in files if isinstance(files, Iterable) and not single else [files]:
        if isinstance(entry, Mapping):
            yield from entry.items()
        elif entry is not None:
            yield None, entry
