"""Which codec takes a value apart, and the classes that the program has registered."""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, TypeVar

import numpy as np

from ..._arrays import adapter_of
from ..._native.errors import failure, invalid, unsupported
from ..modules import loaded_class
from . import classes, jax, keras, omegaconf, standard, stateful, tensorflow, torch
from .codec import Action, Codec, Needs, Stored, name_of

_Class = TypeVar("_Class", bound=type)

_REGISTERED = "registered"
_NESTED = (Mapping, list, tuple, int, float, str, bytes, np.generic)  # With their subclasses.

_ARRAYS = (*jax.ARRAYS, *torch.ARRAYS)
_CONFIGS = (*omegaconf.CODECS, *jax.MAPPINGS)
_SUBCLASSES = (*standard.DICTS, *torch.BASES, *classes.BASES)  # Of what nested state holds.
_OTHERS = (
    *keras.CODECS,
    *tensorflow.CODECS,
    *stateful.CODECS,
    *standard.CODECS,
    *torch.CODECS,
    *jax.CODECS,
    *classes.CODECS,
)

_classes: dict[str, type] = {}
_names: dict[type, str] = {}
_codecs: dict[type, Codec] = {}


def register(
    cls: _Class,
    to_state: Callable[[Any], Any] | None = None,
    from_state: Callable[[Any], Any] | None = None,
    *,
    load_state: Callable[[Any, Any], object] | None = None,
    name: str | None = None,
) -> _Class:
    """Lets a state hold objects of exactly the class `cls`, and a load make them. Returns `cls`.

    Without functions, an object is its attributes, and a resume updates the live one in place.
    Otherwise `to_state(obj)` gives any value that can be saved, from which `from_state(state)`
    makes a new object, and `load_state(obj, state)` updates a live one. Give either, or both.

    Checkpoints know the class by `name`, which is by default its own, without the module.
    """
    if not isinstance(cls, type) or cls.__module__ == "builtins" and to_state is None:
        raise unsupported(f"register() takes a class of your own, not {cls!r}")
    if (to_state is None) != (from_state is None and load_state is None):
        raise invalid("give register() to_state with from_state or load_state, or none of them")
    name = name_of(cls) if name is None else name
    if not isinstance(name, str) or not name:
        raise invalid(f"a name must be a str that is not empty, not {name!r}")
    other = _classes.get(name, cls)
    # A notebook defines a class anew each time that its cell is run.
    if (other.__module__, other.__qualname__) != (cls.__module__, cls.__qualname__):
        raise invalid(
            f'"{name}" is registered for {other.__module__}.{other.__qualname__}; '
            "give this class another name="
        )
    codec = _by_functions(cls, to_state, from_state, load_state) if to_state else _by_default(cls)
    _classes[name], _names[cls] = cls, name
    _codecs.pop(cls, None)
    _codecs.update({cls: codec} if codec else {})
    return cls


def _by_functions(cls: type, to_state: Any, from_state: Any, load_state: Any) -> Codec:
    def update(stored: Stored) -> Action:
        return functools.partial(load_state, stored.twin, stored.parts)

    return Codec(
        _REGISTERED,
        lambda value: type(value) is cls,
        to_state,
        (lambda stored: from_state(stored.parts)) if from_state else None,
        update if load_state else None,
        Needs.CLASS if from_state else Needs.TWIN,
        fills=False,
        copies=True,
    )


def _has_codec(cls: type) -> bool:
    """Whether all that registering adds is its name."""
    if issubclass(cls, (enum.Enum, Mapping, loaded_class("torch", "Tensor"))):
        return True
    if dataclasses.is_dataclass(cls):
        return classes.has_only_attributes(cls)
    return hasattr(cls, "state_dict") or (issubclass(cls, tuple) and hasattr(cls, "_fields"))


def _by_default(cls: type) -> Codec | None:
    if _has_codec(cls):
        return None
    if not classes.has_only_attributes(cls):
        raise invalid(
            f"a {name_of(cls)} may hold more than its attributes; give register() the functions "
            "to_state and from_state"
        )
    return classes.by_attributes(_REGISTERED, lambda value: type(value) is cls, mutable=True)


def has_own_codec(value: Any) -> bool:
    return type(value) in _codecs


def codec_of(value: Any, by_field: bool) -> Codec | None:
    """None if nested state holds `value` as it is, or if nothing can."""
    if own := _codecs.get(type(value)):
        return own
    candidates: Any
    if adapter_of(value) or jax.is_abstract(value):
        candidates = _ARRAYS
    elif classes.is_named_tuple(value):
        return classes.BY_FIELD if by_field else classes.BY_POSITION
    else:
        candidates = (*_CONFIGS, *(_SUBCLASSES if isinstance(value, _NESTED) else _OTHERS))
    return next((each for each in candidates if each.matches(value)), None)


def changes_in_place(value: Any) -> bool:
    codec = codec_of(value, by_field=True)
    return isinstance(value, MutableMapping | list) or bool(codec and codec.update)


def is_nested_state(value: Any) -> bool:
    return value is None or isinstance(value, _NESTED) or adapter_of(value) is not None


def label_of(codec: Codec, value: Any) -> str:
    if codec.needs is Needs.NOTHING:
        return codec.label
    return f"{codec.label}:{class_name(type(value))}"


def class_name(cls: type) -> str:
    return _names.get(cls) or name_of(cls)


def codec_labelled(label: str) -> Codec | None:
    """None if the program has not registered it."""
    kind, _, name = label.partition(":")
    if kind == _REGISTERED:
        return _codecs.get(_classes.get(name, object))
    tuples = classes.BY_FIELD, classes.BY_POSITION
    for codec in (*_ARRAYS, *tuples, *_CONFIGS, *_SUBCLASSES, *_OTHERS):
        if codec.label == kind:
            return codec
    raise failure("too_new", f"the checkpoint holds a {kind}; upgrade libckpt to read it")


def registered_classes(name: str) -> set[type]:
    if name in _classes:
        return {_classes[name]}
    return {each for each in torch.allowed_classes() if name_of(each) == name}


def is_registered(cls: type) -> bool:
    return cls in _names or registered_classes(name_of(cls)) == {cls}


def how_to_register(cls: type) -> str:
    is_easy = _has_codec(cls) or (classes.has_only_attributes(cls) and cls is not object)
    return f"libckpt.register({name_of(cls)}{'' if is_easy else ', to_state, from_state'})"
