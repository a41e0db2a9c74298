"""A torch or Paddle module as named tensors, without the prefixes of its wrappers."""

from __future__ import annotations

import functools
import inspect
import sys
import warnings
from collections import OrderedDict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from .._arrays import Adapter, adapter_named, is_dtensor
from .._native.errors import failure
from .duplicates import duplicates
from .loaders import paths_with_own_loader
from .meta import Blanks, is_meta

# Where each wrapper is defined, its class, and the child that it wraps.
_WRAPPERS = (
    ("torch._dynamo.eval_frame", "OptimizedModule", "_orig_mod"),
    ("torch.nn", "DataParallel", "module"),
    ("torch.nn.parallel", "DistributedDataParallel", "module"),
    ("paddle", "DataParallel", "_layers"),
)
# Children whose parents already leave them out of state_dict()'s keys.
OMITTED_CHILDREN = ("_checkpoint_wrapped_module", "_fsdp_wrapped_module")


class Trainable:
    """What trainable() returns: a wrapper that says to store only a part of its `module`."""

    def __init__(self, module: Any) -> None:
        self.module = unwrap(module)

    def __repr__(self) -> str:
        return f"<libckpt.trainable of a {type(self.module).__name__}>"


def is_module(value: object) -> bool:
    """Whether `value` is a torch module or a Paddle layer, or trainable() of one."""
    if is_a(value, "torch.nn", "Module"):
        # On torch, a Keras model is a module too, whose state_dict() lacks its optimizer.
        return not (is_a(value, "keras", "Model") and getattr(value, "optimizer", None))
    return _is_paddle(value) or isinstance(value, Trainable)


def is_packed(value: Any) -> bool:
    """Whether it is a tensor that keeps its values in others, as a quantised one does."""
    return (
        hasattr(type(value), "__tensor_flatten__") and not is_dtensor(value) and not value.is_nested
    )


def unwrap(module: Any) -> Any:
    """`module` without trainable(), and the torch.compile and data-parallel wrappers around it."""
    while child := _wrapped_child(module):
        module = getattr(module, child)
    return module


def has_own_loaders(module: Any) -> bool:
    module = unwrap(module)
    return not _is_paddle(module) and next(paths_with_own_loader(module), None) is not None


def plain_parameters(module: Any) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each parameter with its path, which leaves out wrappers. A tied one comes for each path."""
    pending: list[tuple[tuple[str, ...], Any]] = [((), module)]
    while pending:
        path, layer = pending.pop()
        layer = unwrap(layer)
        for key, each in layer._parameters.items():
            if each is not None:
                yield (*path, key), each
        for name, child in reversed(_children(layer).items()):
            if child is not None:
                pending.append((path if name in OMITTED_CHILDREN else (*path, name), child))


class ModuleState:
    """The result of one call of a module's `state_dict()`.

    To save, write `entries`. To load, if `fillable`, fill `entries` in place and call `commit`;
    otherwise read the whole saved tree and give it to `load`.
    """

    def __init__(self, module: Any) -> None:
        self._module = unwrap(module)
        state = self._module.state_dict()
        wrapper_paths = _wrapped_paths(self._module)
        self._versions = getattr(state, "_metadata", None)
        self._keys: dict[str, str] = {_plain_name(key, wrapper_paths): key for key in state}
        self.entries: dict[str, Any] = {name: state[key] for name, key in self._keys.items()}
        self._wrapper_paths = wrapper_paths
        self._loose: set[str] = set()  # The entries whose shapes are for a loader to judge.
        self._loaders: dict[str, str] = {}  # The prefix of the keys of each, by that of its names.
        self._blanks: Blanks | None = None
        self.blank_names: set[str] = set()

    def leave_to_loaders(
        self, stored: Mapping[str, Sequence[int]] | None, *, is_whole: bool = False
    ) -> None:
        """Lets the layers that load in their own way deal with `stored` shapes that do not fit.

        If those are `is_whole`, the same goes for names. If they are unknown, it goes for buffers.
        """
        if _is_paddle(self._module):
            return
        paths = paths_with_own_loader(self._module)
        keys = (
            "".join(f"{part}." for part in path if part not in OMITTED_CHILDREN) for path in paths
        )
        loaders = {_plain_name(key, self._wrapper_paths): key for key in keys}
        own = {
            name: tuple(each.shape)
            for name, each in (self.fixed if loaders else {}).items()
            if name.startswith((*loaders,)) and not is_packed(each)
        }
        if stored is None:
            self._loose = (
                own.keys() - {".".join(path) for path, _ in plain_parameters(self._module)}
                if own
                else set()
            )
            return
        self._loose = {name for name in own.keys() & stored if tuple(stored[name]) != own[name]}
        if is_whole and loaders:
            absent = own.keys() & self.compare(stored)[0]
            extra = (name for name in stored if not owner_of(name, self.entries))
            if absent or any(name.startswith((*loaders,)) for name in extra):
                self._loose, self._loaders = self._loose | absent, loaders

    def materialise(self, device: Any) -> None:
        """Puts blanks on `device` for the entries on meta. A load gives them to the module."""
        if on_meta := {name: each for name, each in self.fixed.items() if is_meta(each)}:
            self._blanks = Blanks(self._module, device)
            self.entries |= {name: self._blanks.stand_in(each) for name, each in on_meta.items()}
            self.blank_names = set(on_meta)

    @property
    def fixed(self) -> dict[str, Any]:
        """The entries that are tensors whose shape is known before the file is."""
        return {
            name: value
            for name, value in self.entries.items()
            if _has_fixed_shape(name, value) and name not in self._loose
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
        return len(self.fixed) == len(self.entries) and not self._loaders

    @property
    def adapter(self) -> Adapter:
        """The adapter for the module's framework."""
        return adapter_named("paddle" if _is_paddle(self._module) else "torch")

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
            if odd := [name for name in names if not str(name).startswith((*self._loaders,))]:
                raise failure("mismatch", f'"{odd[0]}" is only in the {side}')

    def commit(self, names: Iterable[str] | None = None) -> None:
        """Tells the module that `names` (by default all) of `entries` have been filled.

        An entry may be a copy, and a module may derive things in its load hooks, so the entries
        go through its own loader. torch moves no bytes where an entry is the parameter's memory.
        """
        filled = self.entries if names is None else {name: self.entries[name] for name in names}
        if _is_paddle(self._module):
            live = {id(tensor) for tensor in (*self._module.parameters(), *self._module.buffers())}
            if live.issuperset(map(id, filled.values())):
                return
        self._call_loader(filled)

    def load(self, saved: Mapping[str, Any]) -> None:
        """Gives the module those of the `saved` values that it has an entry for."""
        others = (name for name in saved if str(name).startswith((*self._loaders,)))
        names = (name for name in (*self.entries, *others) if name in saved)
        self._call_loader({name: saved[name] for name in names})

    def load_part(self, saved: Mapping[str, Any]) -> None:
        """Like load(), where entries are absent on purpose."""
        if _is_paddle(self._module):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Skip loading for .* is not found")
                self.load(saved)
        else:
            self.load(saved if self._is_lenient() else {**self.entries, **saved})

    def _is_lenient(self) -> bool:
        return "strict" in inspect.signature(self._module.load_state_dict).parameters

    def _key(self, name: str) -> str:
        if name in self._keys:
            return self._keys[name]
        prefix = max((each for each in self._loaders if name.startswith(each)), key=len)
        return f"{self._loaders[prefix]}{name.removeprefix(prefix)}"

    def _load_into_torch(self, state: Any, options: Mapping[str, Any]) -> Any:
        if not self._loose and not self._loaders:
            return self._module.load_state_dict(state, **options)
        try:
            result = self._module.load_state_dict(state, **options)
        except RuntimeError as error:
            raise failure("mismatch", str(error)) from error
        loose = {self._keys[name] for name in self._loose} if self._loaders else set()
        if missing := [key for key in getattr(result, "missing_keys", ()) if key in loose]:
            raise failure("mismatch", f'"{missing[0]}" is only in the module')
        if unexpected := set(getattr(result, "unexpected_keys", ())) - {*self._keys.values()}:
            raise failure("mismatch", f'"{min(unexpected)}" is only in the checkpoint')
        return result

    def _call_loader(self, values: Mapping[str, Any]) -> None:
        state: Any = OrderedDict((self._key(name), value) for name, value in values.items())
        if self._blanks:
            self._blanks.install(self.entries[name] for name in self.blank_names & values.keys())
        if _is_paddle(self._module):
            # Paddle lists a value of the wrong shape as missing, and goes on.
            missing, refused = self._module.set_state_dict(state)
            refused = [*refused, *(key for key in missing if key in state)]
        else:
            # Without the versions, torch's layers take the values for an old layout and convert.
            state._metadata = self._versions
            lenient = {"strict": False} if self._is_lenient() else {}
            result = self._load_into_torch(state, lenient)
            refused = getattr(result, "unexpected_keys", [])
        if refused:
            raise failure(
                "mismatch",
                f'{type(self._module).__name__} has "{refused[0]}" in its state_dict() but does '
                "not load it; check its shape, and that each saving hook has a loading one",
            )


def loaded_class(package: str, name: str) -> Any:
    """The class if its package is imported, else (). For isinstance() on many values."""
    return getattr(sys.modules.get(package), name, ())


def is_a(value: object, package: str, name: str) -> bool:
    """isinstance() that imports nothing: a class that is not loaded has no instances."""
    return isinstance(value, getattr(sys.modules.get(package), name, ()))


def _is_paddle(value: object) -> bool:
    return is_a(value, "paddle.nn", "Layer")


def _wrapped_child(module: Any) -> str | None:
    return _child_of_class(module.__class__)


@functools.lru_cache(maxsize=256)  # Each save asks several times about every layer.
def _child_of_class(kind: type) -> str | None:
    for package, name, child in _WRAPPERS:
        if issubclass(kind, loaded_class(package, name)):
            return child
    return "module" if issubclass(kind, Trainable) else None


def _children(module: Any) -> Any:
    """named_children() would list a child that is used twice only once."""
    return module._sub_layers if _is_paddle(module) else module._modules


def _wrapped_paths(module: Any, path: tuple[str, ...] = ()) -> set[tuple[str, ...]]:
    """The path of every wrapper's child under `module`, as state_dict() spells it."""
    wrapped = _wrapped_child(module)
    paths = {(*path, wrapped)} if wrapped else set()
    for name, child in _children(module).items():
        if child is not None:
            paths |= _wrapped_paths(child, path if name in OMITTED_CHILDREN else (*path, name))
    return paths


def _plain_name(key: str, wrapper_paths: set[tuple[str, ...]]) -> str:
    if not wrapper_paths:
        return key
    parts = tuple(key.split("."))
    return ".".join(part for end, part in enumerate(parts, 1) if parts[:end] not in wrapper_paths)


def owner_of(name: str, owners: Container[str]) -> str:
    """The one that `name` is, or that it names a part of, as in "weight.scale"; else ""."""
    while name and name not in owners:
        name = name.rpartition(".")[0]
    return name


def _has_fixed_shape(name: str, value: Any) -> bool:
    if is_a(value, "torch", "Tensor"):
        lazy = is_a(value, "torch.nn.parameter", "UninitializedTensorMixin")
        return not lazy and name.rpartition(".")[2] != "_extra_state"
    return is_a(value, "paddle", "Tensor")
