"""The codecs for small classes of torch and Lightning, and for tensors that wrap others."""

from __future__ import annotations

import copy
import importlib
import re
import sys
from typing import Any

from ..meta import beside
from ..modules import is_packed, loaded_class
from ..parameters import memory_of
from .codec import ABSENT, Codec, Needs, Stored, instance_of, mismatch, value_codec

FORM = "libckpt.form"  # Beside the inner tensors: all else that makes the outer one.
_CIRCUMSTANCES = "device", "requires_grad"
_CIRCUMSTANCES_IN_TEXT = re.compile(r"device\([^)]*\)|requires_grad=\w+")


def allowed_classes() -> list[Any]:
    """Those that the program or its libraries have let torch.load(weights_only=True) make."""
    serialization = sys.modules.get("torch.serialization")
    allowed: list[Any] = getattr(serialization, "get_safe_globals", list)()
    return [each for each in allowed if isinstance(each, type)]


def _torch() -> Any:
    return importlib.import_module("torch")


def _dtype(name: str) -> Any:
    dtypes = (each for each in vars(_torch()).values() if isinstance(each, _torch().dtype))
    return {str(each): each for each in dtypes}[name]


def _inner_parts(tensor: Any) -> dict[str, Any]:
    names, context = tensor.__tensor_flatten__()
    form = copy.deepcopy(context), tuple(tensor.shape), tensor.stride()
    return {name: getattr(tensor, name) for name in names} | {FORM: form}


def comparable(form: Any) -> Any:
    """The context in a form that has been taken apart, without where the tensor is used."""

    def essence(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: essence(each) for key, each in value.items() if key not in _CIRCUMSTANCES}
        return list(map(essence, value)) if isinstance(value, list | tuple) else value

    return essence(form[0])


def _outer_tensor(stored: Stored) -> Any:
    inner = dict(stored.parts)
    form = inner.pop(FORM)
    own = {} if stored.twin is ABSENT else _inner_parts(stored.twin)
    own_form = own.pop(FORM, None)
    if not any(memory_of(own[name]) == memory_of(inner[name]) for name in own.keys() & inner):
        return stored.cls.__tensor_unflatten__(inner, beside(form[0], inner), *form[1:])
    # The twin has been filled in place, and would read its new bytes in its own way.
    ours, theirs = (
        _CIRCUMSTANCES_IN_TEXT.sub("", repr([sorted(names), *each[:2]]))
        for names, each in ((own, own_form), (inner, form))
    )
    if ours != theirs:
        raise mismatch(f"it is made of {ours}, but was saved as {theirs}; quantise it as before")
    return stored.twin


def _attribute_dicts() -> tuple[type, ...]:
    """Those of Lightning's two packages, as far as they are imported."""
    packages = "lightning.fabric", "lightning_fabric"
    found = (loaded_class(f"{each}.utilities.data", "AttributeDict") for each in packages)
    return tuple(filter(None, found))


BASES = (
    value_codec(
        "AttributeDict",
        lambda value: isinstance(value, _attribute_dicts()),
        dict,
        lambda parts: _attribute_dicts()[0](parts),
        optional=True,
    ),
    value_codec(
        "Size", instance_of("torch", "Size"), tuple, lambda it: _torch().Size(it), optional=True
    ),
)
ARRAYS = (Codec("tensor", is_packed, _inner_parts, _outer_tensor, needs=Needs.CLASS, copies=True),)
CODECS = (
    value_codec("dtype", instance_of("torch", "dtype"), str, _dtype),
    value_codec("device", instance_of("torch", "device"), str, lambda it: _torch().device(it)),
)
