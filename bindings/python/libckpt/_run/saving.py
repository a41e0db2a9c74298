"""Everything that one save writes, checked and gathered into a C state."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .. import _native
from .._arrays import subscript
from .._native import constants as c
from .._native.errors import failure, unsupported
from .._state import arguments, fitting, nested, pretrained, unsaved
from .._state.items import items_of, per_rank_items
from .._state.modules import is_module
from .._state.parameters import Names
from .._state.roles import role_of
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
        is_rank_0: bool,
        earlier: fitting.Earlier,
        copy: bool = True,
    ) -> None:
        super().__init__()
        self._attached: set[str] = set()
        self._savers: list[tuple[str, Any]] = []  # Each with its folder in the checkpoint.
        for name, value in arguments.scores(metrics).items():
            self.set_metric(name, value)
        items, per_rank_names = items_of(state), per_rank_items(state, per_rank)
        self.borrow_plan = None if copy else BorrowPlan(state)
        names, trees = Names(state), {}
        for name, item in items.items():
            volatile = self.borrow_plan.volatile_in(name, state[name]) if self.borrow_plan else None
            tree, record = fitting.describe(state[name], item.value, names, name in earlier.items)
            trees[name] = tree
            earlier.items.add(name)
            flat = nested.flatten(tree, subscript("state", name), volatile=volatile)
            flat.set_metadata(record)
            self.add(
                name,
                flat,
                role_of(name, weights, state[name])
                | (c.ITEM_PER_RANK if name in per_rank_names else 0),
            )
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
        exported = _exported(state, weights) if is_rank_0 else []
        self._model = pretrained.find_model(state[name] for name in exported)

    @property
    def needs_folder(self) -> bool:
        return bool(self._savers) or self._model is not None

    def write(self, folder: Path) -> None:
        """Has the objects with save_pretrained() write into the staging folder."""
        for name, saver in self._savers:
            (folder / name).mkdir(parents=True, exist_ok=True)
            saver.save_pretrained(str(folder / name))

    def complete(self, folder: Path) -> None:
        """Adds the configs that nobody else gave, and the roles of the items that others wrote."""
        self._write_configs(folder)
        for name in filter(None, dict(self._savers)):
            self.attach(name, None)
        for ending in (".safetensors", ".ckptz") if self._weights is not None else ():
            for file in folder.glob(f"*{ending}*"):
                self.attach(file.name, None, role_of(file.name.partition(ending)[0], self._weights))

    def attach_generated_files(self) -> None:
        """Attaches, as bytes, what would have been written into the staging folder."""
        if not self.needs_folder:
            return
        with tempfile.TemporaryDirectory(prefix="libckpt-") as scratch:
            folder = Path(scratch)
            self.write(folder)
            self._write_configs(folder)
            for file in filter(Path.is_file, sorted(folder.rglob("*"))):
                self._attach(str(file.relative_to(folder)), file.read_bytes())

    def _write_configs(self, folder: Path) -> None:
        if self._model is not None:
            pretrained.write_configs(self._model, folder, self._attached)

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


def _exported(state: Mapping[str, Any], weights: Collection[str] | None) -> list[str]:
    """The items that an export is likely to use, and that a config must therefore describe."""
    if "model" in state:
        return ["model"]
    return [name for name in state if role_of(name, weights) == c.ITEM_WEIGHTS]


def _attachments(files: Any) -> Iterator[tuple[str | None, Any]]:
    """Each source in `files`, with its name if it was given one."""
    single = isinstance(files, str | bytes | Mapping) or hasattr(files, "save_pretrained")
    for entry in files if isinstance(files, Iterable) and not single else [files]:
        if isinstance(entry, Mapping):
            yield from entry.items()
        elif entry is not None:
            yield None, entry
