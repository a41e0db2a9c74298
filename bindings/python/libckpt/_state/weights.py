"""Which objects hold a model's weights, and which of their parts serve only its training."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

from .modules import is_a, is_module
from .objects import jax, keras

_KEY = "libckpt.training"
# The fields of flax's TrainState, and those that its examples add.
_TRAINING = ("opt_state", "step", "dynamic_scale", "key", "rng", "dropout_key", "dropout_rng")


def is_train_state(value: Any) -> bool:
    def has(name: str) -> bool:
        return name in getattr(type(value), "_fields", ()) or name in getattr(value, "__dict__", ())

    return not isinstance(value, Mapping) and has("opt_state") and (has("params") or has("model"))


def is_model(value: Any) -> bool:
    """Of those that are neither torch's nor Paddle's."""
    modules = ("flax.nnx", "Module"), ("tensorflow", "Module"), ("equinox", "Module")
    is_framework_module = any(is_a(value, *each) for each in modules)
    return is_framework_module or keras.is_layer(value) or is_train_state(value)


def holds_weights(value: Any) -> bool:
    """For an object anywhere within an item."""
    if keras.is_variable(value):
        return bool(value.trainable)
    return is_module(value) or is_model(value) or is_a(value, "flax.nnx", "Param")


def training_parts(value: Any, parts: Any) -> list[str]:
    """The keys among the `parts` of an item that an export and a restore leave out."""
    if keras.is_layer(value):
        return [key for key in (keras.OPTIMIZER, keras.METRICS) if key in parts]
    if not is_train_state(value) or not isinstance(parts, Mapping):
        return []
    return [key for key in parts if key in _TRAINING or jax.is_key(getattr(value, key, None))]


def is_within(name: str, parts: Iterable[str]) -> bool:
    return any(name == part or name.startswith(f"{part}.") for part in parts)


def encode(parts: list[str]) -> dict[str, str]:
    return {_KEY: json.dumps(parts)} if parts else {}


def decode(metadata: Mapping[str, str]) -> list[str]:
    return list(map(str, json.loads(metadata.get(_KEY, "[]"))))
