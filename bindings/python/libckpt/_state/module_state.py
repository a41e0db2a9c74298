"""A torch or Paddle module as named tensors, and handing loaded ones to it."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._arrays import Adapter, adapter_named
from .._native.errors import failure
from .duplicates import duplicates
from .loaders import Latitude, own_loaders
from .meta import Blanks, is_meta
from .modules import (
    is_a,
    is_packed,
    is_paddle,
    owner_of,
    plain_name,
    plain_parameters,
    unwrap,
    wrapped_paths,
)


class ModuleState:
    """The result of one call of a module's `state_dict()`.

    To save, write `entries`. To load, if `fillable`, fill `entries` in place and call `commit`;
    otherwise read the whole saved tree and give it to `load`.
    """

    def __init__(self, module: Any) -> None:
        self._module = unwrap(module)
        state = self._module.state_dict()
        wrapper_paths = wrapped_paths(self._module)
        self._versions = getattr(state, "_metadata", None)
        self._keys: dict[str, str] = {plain_name(key, wrapper_paths): key for key in state}
        self.entries: dict[str, Any] = {name: state[key] for name, key in self._keys.items()}
        self._latitude = Latitude(set(), {})
        self._blanks: Blanks | None = None
        self.blank_names: set[str] = set()

    def leave_to_loaders(
        self, stored: Mapping[str, Sequence[int]] | None, *, is_whole: bool = False
    ) -> None:
        """Lets the layers that load in their own way deal with `stored` shapes that do not fit.

        If those are `is_whole`, the same goes for names. If they are unknown, it goes for buffers.
        """
        if not (loaders := own_loaders(self._module)):
            return
        own = {
            name: tuple(each.shape)
            for name, each in self.fixed.items()
            if name.startswith((*loaders,)) and not is_packed(each)
        }
        if stored is None:
            parameters = {".".join(path) for path, _ in plain_parameters(self._module)}
            self._latitude = Latitude(own.keys() - parameters, {})
            return
        loose = {name for name in own.keys() & stored if tuple(stored[name]) != own[name]}
        absent = own.keys() & self.compare(stored)[0]
        extra = (name for name in stored if not owner_of(name, self.entries))
        if is_whole and (absent or any(name.startswith((*loaders,)) for name in extra)):
            self._latitude = Latitude(loose | absent, loaders)
        else:
            self._latitude = Latitude(loose, {})

    def materialise(self, device: Any) -> None:
        """Puts blanks on `device` for the entries on meta. A load gives them to the module."""
        on_meta = {
            name: each
            for name, each in self.entries.items()
            if is_meta(each) and _has_fixed_shape(name, each)
        }
        if on_meta:
            self._blanks = Blanks(self._module, device)
            self.entries |= {name: self._blanks.stand_in(each) for name, each in on_meta.items()}
            self.blank_names = set(on_meta)

    @property
    def fixed(self) -> dict[str, Any]:
        """The entries that are tensors whose shape is known before the file is."""
        return {
            name: value
            for name, value in self.entries.items()
            if _has_fixed_shape(name, value) and name not in self._latitude.loose
        }

    @property
    def packed(self) -> list[str]:
        """The entries that is_packed()."""
        samples = dict(zip(map(type, self.entries.values()), self.entries.values(), strict=True))
        kinds = {kind for kind, each in samples.items() if is_packed(each)}
        return [name for name, each in self.entries.items() if type(each) in kinds] if kinds else []

    @property
    def fillable(self) -> bool:
        """Whether every entry is `fixed`."""
        return len(self.fixed) == len(self.entries) and not self._latitude.prefixes

    @property
    def adapter(self) -> Adapter:
        """The adapter for the module's framework."""
        return adapter_named("paddle" if is_paddle(self._module) else "torch")

    def compare(self, saved: Mapping[str, Any]) -> tuple[list[str], list[str]]:
        """The names that `load` would leave as they are, and those that it would ignore."""
        tied = duplicates(self.entries, saved)
        absent = [name for name in self.entries if name not in saved]
        missing = [name for name in absent if tied.get(name, name) not in saved]
        return missing, [name for name in saved if name not in self.entries]

    def require_names(self, saved: Any) -> None:
        if not isinstance(saved, Mapping):
            raise failure("mismatch", f"it was saved as a {type(saved).__name__}, not a module")
        for names, side in zip(self.compare(saved), ("module", "checkpoint"), strict=True):
            if odd := [name for name in names if not self._latitude.covers(name)]:
                raise failure("mismatch", f'"{odd[0]}" is only in the {side}')

    def commit(self, names: Iterable[str] | None = None) -> None:
        """Tells the module that `names` (by default all) of `entries` have been filled.

        An entry may be a copy, and a module may derive things in its load hooks, so the entries
        go through its own loader. torch moves no bytes where an entry is the parameter's memory.
        """
        filled = self.entries if names is None else {name: self.entries[name] for name in names}
        if is_paddle(self._module):
            live = {id(tensor) for tensor in (*self._module.parameters(), *self._module.buffers())}
            if live.issuperset(map(id, filled.values())):
                return
        self._call_loader(filled)

    def load(self, saved: Mapping[str, Any]) -> None:
        """Gives the module those of the `saved` values that it has an entry for."""
        others = filter(self._latitude.covers, saved)
        names = (name for name in (*self.entries, *others) if name in saved)
        self._call_loader({name: saved[name] for name in names})

    def load_part(self, saved: Mapping[str, Any]) -> None:
        """Like load(), where entries are absent on purpose."""
        if is_paddle(self._module):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Skip loading for .* is not found")
                self.load(saved)
        else:
            self.load(saved if self._is_lenient() else {**self.entries, **saved})

    def _is_lenient(self) -> bool:
        return "strict" in inspect.signature(self._module.load_state_dict).parameters

    def _call_loader(self, values: Mapping[str, Any]) -> None:
        keys = (self._keys.get(name) or self._latitude.key_of(name) for name in values)
        state: Any = OrderedDict(zip(keys, values.values(), strict=True))
        if self._blanks:
            self._blanks.install(self.entries[name] for name in self.blank_names & values.keys())
        if is_paddle(self._module):
            # Paddle lists a value of the wrong shape as missing, and goes on.
            missing, refused = self._module.set_state_dict(state)
            refused = [*refused, *(key for key in missing if key in state)]
        else:
            # Without the versions, torch's layers take the values for an old layout and convert.
            state._metadata = self._versions
            lenient = {"strict": False} if self._is_lenient() else {}
            load = functools.partial(self._module.load_state_dict, state, **lenient)
            result = self._latitude.judge(load, self._keys) if any(self._latitude) else load()
            refused = getattr(result, "unexpected_keys", [])
        if refused:
            raise failure(
                "mismatch",
                f'{type(self._module).__name__} has "{refused[0]}" in its state_dict() but does '
                "not load it; check its shape, and that each saving hook has a loading one",
            )


def _has_fixed_shape(name: str, value: Any) -> bool:
    if is_a(value, "torch", "Tensor"):
        lazy = is_a(value, "torch.nn.parameter", "UninitializedTensorMixin")
        return not lazy and name.rpartition(".")[2] != "_extra_state"
    return is_a(value, "paddle", "Tensor")
