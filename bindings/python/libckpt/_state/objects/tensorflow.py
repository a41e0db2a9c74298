"""The codecs for the variables of TensorFlow and Keras, and for what holds TensorFlow's."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from ..modules import is_a
from .codec import Action, Codec, Needs, Stored, instance_of, mismatch, nothing, value_codec

_KERAS = ("keras.layers", "Layer"), ("keras.optimizers", "Optimizer"), ("keras.metrics", "Metric")


class VariableValues(np.ndarray):
    """A copy. It is read-only, which tells a background save that nothing will change it."""


def is_variable(value: object) -> bool:
    return is_a(value, "keras", "Variable") or is_a(value, "tensorflow", "Variable")


def is_of_keras(value: object) -> bool:
    return any(is_a(value, *each) for each in _KERAS)


def values_of(variable: Any) -> VariableValues:
    values = np.asarray(variable.numpy()).view(VariableValues)
    values.flags.writeable = False
    return values


def check_fit(variable: Any, values: Any, name: str) -> None:
    ours, theirs = (
        f"{getattr(each.dtype, 'name', each.dtype)} {list(each.shape)}"
        for each in (variable, values)
    )
    if ours != theirs:
        raise mismatch(f"{name} is {theirs} in the checkpoint and {ours} in the model")


def _update_variable(stored: Stored) -> Action:
    check_fit(stored.twin, stored.parts, "it")
    return lambda: stored.twin.assign(np.asarray(stored.parts))


def _is_generator(value: object) -> bool:
    return is_a(value, "tensorflow.python.ops.stateful_random_ops", "Generator")


def _members(module: Any) -> dict[str, Any]:
    def has_state(value: object) -> bool:
        return is_variable(value) or is_of_keras(value) or _is_generator(value)

    found = module._flatten(predicate=has_state, with_path=True)
    return {".".join(map(str, path)): member for path, member in found}


def _holder(label: str, matches: Any, members: Any) -> Codec:
    """Its members are updated as its parts, which leaves nothing to do."""
    return Codec(label, matches, members, update=lambda _: lambda: None, needs=Needs.TWIN)


def _tensorflow() -> Any:
    return importlib.import_module("tensorflow")


CODECS = (
    Codec("variable", is_variable, values_of, None, _update_variable, Needs.TWIN, pattern=nothing),
    _holder("tf.Generator", _is_generator, lambda generator: {"state": generator.state}),
    _holder("tf.Module", instance_of("tensorflow", "Module"), _members),
    value_codec(
        "tf.Tensor",
        instance_of("tensorflow", "Tensor"),
        lambda tensor: np.asarray(values_of(tensor)),
        lambda values: _tensorflow().constant(values),
    ),
    value_codec(
        "tf.DType",
        instance_of("tensorflow", "DType"),
        lambda dtype: dtype.name,
        lambda name: _tensorflow().as_dtype(name),
    ),
)
