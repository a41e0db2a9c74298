"""Which objects hold a model's weights, and which of their parts serve only its training."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Collection, Mapping
from typing import Any

from .modules import is_a, is_module
from .objects import Apart, jax, keras, tensorflow
from .objects.apart import Found
from .parameters import walk

_KEY = "libckpt.training"
_OPTIMIZER_NAME = re.compile("opt|sched|moment|buffer|replay", re.IGNORECASE)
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
    if tensorflow.is_variable(value):
        return bool(value.trainable)
    return is_module(value) or is_model(value) or is_a(value, "flax.nnx", "Param")


def has_jax_weights(name: str, apart: Apart) -> bool:
    """Nothing marks a JAX array as trained, so any floats count that are not an optimizer's."""
    if "jax" not in sys.modules or _OPTIMIZER_NAME.search(name):
        return False
    skipped = {each.row.path for each in apart.found if _is_of_optimizer(each.value)}
    arrays = (each for _, each in walk(apart.plain, skipped) if is_a(each, "jax", "Array"))
    return any(each.ndim and "float" in each.dtype.name for each in arrays)


def _is_of_optimizer(value: Any) -> bool:
    return jax.is_of_optax(value) or is_a(value, "flax.nnx", "OptState")


def training_parts(value: Any, apart: Apart) -> set[str]:
    """The names within an item, or their prefixes, that an export and a restore leave out.

    Of an object with `params` and `opt_state`, those are `opt_state`, `step`, `dynamic_scale` and
    the random keys. Of a Keras model, they are the optimizers, metrics and seeds.
    """
    if keras.is_layer(value):
        return set(keras.TRAINING)
    if is_train_state(value) and isinstance(apart.plain, Mapping):
        return {
            key for key in apart.plain if key in _TRAINING or jax.is_key(getattr(value, key, None))
        }
    found = apart.found if is_model(value) else ()
    inner = {_name(each) for each in found if is_a(each.value, "flax.nnx", "OptState")}
    layers = (_name(each) for each in found if keras.is_layer(each.value))
    optimizers = {
        _name(each) for each in found if is_a(each.value, "keras.optimizers", "Optimizer")
    }
    return inner | optimizers | {f"{layer}.{part}" for layer in layers for part in keras.TRAINING}


def seeded_streams(apart: Apart) -> set[str]:
    """An export has nnx's, for a model that is abstract. Any other keeps the seeds that it has."""
    streams = (each for each in apart.found if is_a(each.value, "flax.nnx", "RngState"))
    return {_name(each) for each in streams if not jax.is_abstract(each.value.get_raw_value())}


def _name(found: Found) -> str:
    return ".".join(map(str, found.row.path))


def with_fresh_optimizer(value: Any) -> Any:
    """After a warm start, since some of optax's states begin as copies of the parameters."""
    if is_train_state(value) and all(hasattr(value, name) for name in ("tx", "params", "replace")):
        return value.replace(opt_state=value.tx.init(value.params))
    return value


def encode(parts: Collection[str]) -> dict[str, str]:
    return {_KEY: json.dumps(sorted(parts))} if parts else {}


def decode(metadata: Mapping[str, str]) -> list[str]:
    return list(map(str, json.loads(metadata.get(_KEY, "[]"))))
