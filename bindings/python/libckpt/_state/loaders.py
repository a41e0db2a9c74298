"""The torch layers that load a state in their own way, such as by resizing a buffer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .._native.errors import failure
from .modules import OMITTED_CHILDREN, is_paddle, plain_name, unwrap, wrapped_paths

# Their hooks only convert old layouts or strip a prefix, so their tensors still have to fit.
_ORDINARY = ("torch.nn.", "torch.distributed.", "torch._dynamo.")


def own_loaders(module: Any) -> dict[str, str]:
    """For each such layer, the prefix of its entries' names, and that of its state_dict() keys."""
    module, keys = unwrap(module), []
    for name, layer in () if is_paddle(module) else module.named_modules(remove_duplicate=False):
        hooks = [getattr(each, "hook", each) for each in layer._load_state_dict_pre_hooks.values()]
        if not all(map(_is_ordinary, (type(layer)._load_from_state_dict, *hooks))):
            parts = (part for part in name.split(".") if part not in ("", *OMITTED_CHILDREN))
            keys.append("".join(f"{part}." for part in parts))
    wrappers = wrapped_paths(module) if keys else set()
    return {plain_name(key, wrappers): key for key in keys}


def _is_ordinary(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith(_ORDINARY)


class Latitude(NamedTuple):
    """What does not fit a module, and is left to those layers."""

    loose: set[str]  # The entries that are stored with another shape, or not at all.
    prefixes: dict[str, str]  # own_loaders(), if the stored names differ under one of them.

    def covers(self, name: object) -> bool:
        return str(name).startswith((*self.prefixes,))

    def key_of(self, name: str) -> str:
        """For a stored name that the module has no entry for."""
        prefix = max((each for each in self.prefixes if name.startswith(each)), key=len)
        return self.prefixes[prefix] + name.removeprefix(prefix)

    def judge(self, load: Callable[[], Any], keys: Mapping[str, str]) -> Any:
        """Calls `load`, and raises unless the layers have dealt with all that did not fit."""
        try:
            result = load()
        except RuntimeError as error:
            raise failure("mismatch", str(error)) from error
        loose = {keys[name] for name in self.loose} if self.prefixes else set()
        if missing := loose.intersection(getattr(result, "missing_keys", ())):
            raise failure("mismatch", f'"{min(missing)}" is only in the module')
        if unexpected := set(getattr(result, "unexpected_keys", ())) - set(keys.values()):
            raise failure("mismatch", f'"{min(unexpected)}" is only in the checkpoint')
        return result
