"""Finds the torch layers that load a state in their own way, such as by resizing a buffer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

# Their hooks only convert old layouts or strip a prefix, so their tensors still have to fit.
_ORDINARY = ("torch.nn.", "torch.distributed.", "torch._dynamo.")


def paths_with_own_loader(module: Any) -> Iterator[tuple[str, ...]]:
    """As named_modules() spells them."""
    for name, layer in module.named_modules(remove_duplicate=False):
        hooks = [getattr(each, "hook", each) for each in layer._load_state_dict_pre_hooks.values()]
        if not all(map(_is_ordinary, (type(layer)._load_from_state_dict, *hooks))):
            yield tuple(filter(None, name.split(".")))


def _is_ordinary(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith(_ORDINARY)
