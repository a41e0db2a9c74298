"""Which items of a state are weights, averages of weights, or training state."""

from collections.abc import Collection, Mapping
from typing import Any

from .. import _native
from .._native import constants as c
from .modules import is_a, is_module, unwrap
from .objects import Apart
from .weights import has_jax_weights, holds_weights, is_model

# Those of torch, diffusers, timm, Ultralytics, torch-ema and ema-pytorch.
_AVERAGE_CLASSES = frozenset(
    (
        "AveragedModel",
        "EMAModel",
        "ModelEma",
        "ModelEmaV2",
        "ModelEmaV3",
        "ModelEMA",
        "ExponentialMovingAverage",
        "EMA",
    )
)


def role_of(name: str, weights: Collection[str] | None, item: object = None) -> int:
    """The role that a run with this `weights` option gives the item."""
    if weights is not None:
        return c.ITEM_WEIGHTS if name in weights else c.ITEM_TRAINING
    role = _native.default_role(name)
    classes = (each.__name__ for each in type(unwrap(item)).__mro__)
    if role == c.ITEM_TRAINING and not _AVERAGE_CLASSES.isdisjoint(classes):
        return c.ITEM_AVERAGE
    return role


def role_in(name: str, weights: Collection[str] | None, state: Mapping[str, Any]) -> int:
    """The same, but that a TrainState or the like is the model if no item is called so."""
    role = role_of(name, weights, state[name])
    if role != c.ITEM_TRAINING or weights is not None or not is_model(state[name]):
        return role
    is_alone = all(_native.default_role(other) != c.ITEM_WEIGHTS for other in state)
    return c.ITEM_WEIGHTS if is_alone else role


def saved_role(
    name: str, weights: Collection[str] | None, state: Mapping[str, Any], apart: Apart
) -> int:
    """The same for a save, where keep_training must not take what was trained for its name."""
    role = role_in(name, weights, state)
    if role != c.ITEM_TRAINING or weights is not None:
        return role
    has_weights = any(holds_weights(each.value) for each in apart.found)
    if has_weights or _is_trained(state[name], state) or has_jax_weights(name, apart):
        return c.ITEM_AVERAGE  # Weights beside the model's, and never the default item.
    return role


def _is_trained(item: Any, state: Mapping[str, Any]) -> bool:
    parameters = _parameters_of(item)
    if any(map(_takes_gradients, parameters)):
        return True
    # A GAN freezes each of its halves in turn.
    optimizers = (each for each in state.values() if is_a(each, "torch.optim", "Optimizer"))
    groups = (group for each in optimizers for group in each.param_groups)
    optimized = (id(each) for group in groups for each in group["params"])
    return bool(parameters) and not set(map(id, parameters)).isdisjoint(optimized)


def _parameters_of(item: Any) -> list[Any]:
    if is_module(item):
        return list(unwrap(item).parameters())
    values = (
        item.values() if isinstance(item, dict) else item if type(item) in (list, tuple) else [item]
    )
    return [each for each in values if is_a(each, "torch", "Tensor") and each.is_leaf]


def _takes_gradients(parameter: Any) -> bool:
    is_torch = is_a(parameter, "torch", "Tensor")
    return bool(parameter.requires_grad if is_torch else not parameter.stop_gradient)
