"""Resumes a module from an item that may leave its frozen tensors out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..._arrays import prefix_error, subscript
from ..._native import Group, Reader, dtype_name
from ..._native.errors import Error, failure
from ..module_state import ModuleState
from ..modules import is_packed
from ..parameters import memory_of
from . import base
from .checksums import checksum_of, form_of, inner_tensors, view_of
from .history import history_of
from .item import frozen_entries


class Header(NamedTuple):
    """What a stored item says before it is read. It can be sent as JSON."""

    metadata: Mapping[str, str]  # The record of the frozen tensors; empty for a whole item.
    forms: Mapping[str, tuple[str, Sequence[int]]]  # The stored dtypes and shapes, if needed.

    @classmethod
    def of(cls, reader: Reader, needs_forms: bool) -> Header:
        record = reader.contents.metadata().get(base.KEY)
        if record is None and not needs_forms:
            return cls({}, {})
        listed = reader.contents.columns()
        forms = zip(map(dtype_name, listed.dtypes), listed.shapes, strict=True)
        metadata = {} if record is None else {base.KEY: record}
        return cls(metadata, dict(zip(listed.names, forms, strict=True)))


def fix_base(module: Any, state: ModuleState, group: Group, has_checkpoint: bool) -> None:
    """Collective. Takes the frozen tensors, before anything is loaded, for those of any start."""
    history = history_of(module)
    frozen = frozen_entries(module, state.entries)
    if not history.is_base_fixed or (history.base is None and not has_checkpoint):
        history.base = history.measure(frozen, group, thorough=True)
    history.is_base_fixed = history.was_resumed = True


def note_whole_resume(module: Any) -> None:
    """It overwrites the base, which a trainable() that comes later can no longer see."""
    history_of(module).is_base_fixed = True


def drop_wrappers(module: Any, state: ModuleState) -> None:
    """With nothing to resume, it does not matter whether a quantised base could be stored."""
    wrappers = {
        name for name, each in frozen_entries(module, state.entries).items() if inner_tensors(each)
    }
    state.entries = {name: each for name, each in state.entries.items() if name not in wrappers}


class PartialLoad:
    """The item is read into fresh memory, and the module is changed only once it is known to fit.

    Filling it in place could overwrite, from a checkpoint that turns out to be damaged, a tensor
    that the one before takes from the base.
    """

    def __init__(self, module: Any, state: ModuleState, group: Group, where: str) -> None:
        self._module, self._state, self._group, self._where = module, state, group, where
        self._verified: Mapping[str, str] | None = None

    def check_header(self, header: Header) -> None:
        """Collective."""
        left_out = self._check_base(header.metadata)
        self._check_forms(header.forms)
        if self._state.fillable and not set(self._state.packed) - left_out.keys():
            self._check_names(header.forms, left_out)

    def check(self, metadata: Mapping[str, str], saved: Any) -> None:
        """Collective. After damage, what was read is another checkpoint than the header's."""
        left_out = self._check_base({key: metadata[key] for key in metadata.keys() & {base.KEY}})
        if not isinstance(saved, Mapping):
            raise self._mismatch(f"it was saved as a {type(saved).__name__}, not a module")
        self._check_names(saved, left_out)
        fixed = [name for name in self._plain() if name in saved]
        self._check_forms({name: self._form(name, saved[name]) for name in fixed})
        self._check_ties({name: saved[name] for name in fixed})

    def load(
        self, metadata: Mapping[str, str], saved: Mapping[str, Any], rebuilt: Callable[[Any], Any]
    ) -> None:
        history, record = history_of(self._module), base.decode(metadata)
        if record is not None:
            history.base, history.has_trained = record, True
            history.stored.update(saved)
            history.is_base_fixed = history.was_resumed = True
        # The loader copies into the others, wherever they are.
        fixed = self._plain()
        replaced = {name: each for name, each in saved.items() if name not in fixed}
        self._state.load_part({**saved, **rebuilt(replaced)})

    def _plain(self) -> dict[str, Any]:
        return {name: each for name, each in self._state.fixed.items() if not is_packed(each)}

    def _check_base(self, metadata: Mapping[str, str]) -> Mapping[str, Any]:
        record = base.decode(metadata)
        if record is None:
            fix_base(self._module, self._state, self._group, has_checkpoint=True)
        elif metadata != self._verified:
            base.require(record, self._module, self._state.entries, self._group, self._where)
            self._verified = metadata
        return record or {}

    def _check_names(self, saved: Mapping[str, Any], left_out: Mapping[str, Any]) -> None:
        entries = self._state.entries
        if missing := [name for name in entries if name not in saved and name not in left_out]:
            raise self._mismatch(f'"{missing[0]}" is only in the module')
        if unexpected := [name for name in saved if name not in entries]:
            raise self._mismatch(f'"{unexpected[0]}" is only in the checkpoint')

    def _check_forms(self, forms: Mapping[str, tuple[str, Sequence[int]]]) -> None:
        for name, live in self._plain().items():
            if name in forms:
                ours, theirs = (
                    f"{dtype} {list(shape)}"
                    for dtype, shape in (self._form(name, live), forms[name])
                )
                if ours != theirs:
                    raise self._mismatch(
                        f'"{name}" is {theirs} in the checkpoint and {ours} in the module'
                    )

    def _check_ties(self, saved: Mapping[str, Any]) -> None:
        """Of two values for the same memory, the module's loader would silently take the last."""
        first: dict[object, str] = {}
        for name in saved:
            other = first.setdefault(memory_of(self._state.entries[name]), name)
            if other != name and checksum_of(saved[name]) != checksum_of(saved[other]):
                raise self._mismatch(
                    f'"{other}" and "{name}" are tied, but were saved with different values'
                )

    def _form(self, name: str, tensor: Any) -> tuple[str, tuple[int, ...]]:
        try:
            return form_of(view_of(tensor))
        except Error as error:
            prefix_error(error, subscript(self._where, name))
            raise

    def _mismatch(self, problem: str) -> Error:
        return failure("mismatch", f"{self._where}: {problem}")
