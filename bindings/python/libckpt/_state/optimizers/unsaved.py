"""Finds a tensor that an optimizer trains and that no item saves."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ..._arrays import adapter_of, is_dtensor, subscript
from ..modules import is_a, is_module
from ..parameters import Names, memory_of, walk
from ..parts import candidates, is_torch_optimizer
from .lists import is_trained, shape_of
from .settings import as_plain


def find(state: Mapping[str, Any], trees: Mapping[str, Any], names: Names) -> str | None:
    """A warning of the first. In doubt there is none, as when the state has no model."""
    trained = [(name, each) for name, item in state.items() for each in _trained_by(item)]
    loose = [(name, each) for name, each in trained if not names.of(each)]
    if not loose or not names.modules:
        return None
    held = {id(each) for _, each in trained}
    # A model's parameter that no optimizer holds may be trained through a master copy.
    shadowed = {
        shape_of(each)
        for parameters in names.modules.values()
        for each in parameters.values()
        if id(each) not in held and is_trained(each)
    }
    saved = set(_marks(state, trees))
    for name, each in loose:
        shape = shape_of(each)
        is_master = shape in shadowed or (shadowed and len(shape) == 1 and shape != (1,))  # Flat.
        number = None if is_dtensor(each) or -1 in shape else as_plain(each)
        if not is_master and saved.isdisjoint((memory_of(each), shape, number)):
            return (
                f"{subscript('state', name)} trains a {list(shape)} tensor that is in no item, so "
                "a resume will not restore it; add its module to the state, or a dict that holds it"
            )
    return None


def _trained_by(item: Any) -> Iterator[Any]:
    for optimizer in filter(is_torch_optimizer, candidates(item)):
        for group in optimizer.param_groups:
            yield from filter(is_trained, group["params"])


def _marks(state: Mapping[str, Any], trees: Mapping[str, Any]) -> Iterator[object]:
    """The memory of what modules save. Other items may save a copy: its shape, or the number."""
    for name, tree in trees.items():
        own = [
            (*path, key)
            for path, value in walk(tree)
            if isinstance(value, Mapping) and "param_groups" in value
            for key in ("state", "param_groups")
        ]
        for _, value in walk(tree, own):
            if is_module(state[name]):
                yield from [memory_of(value)] if is_a(value, "torch", "Tensor") else ()
            elif adapter_of(value):
                yield shape_of(value)
            elif isinstance(value, float):
                yield value
