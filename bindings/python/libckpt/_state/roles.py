"""Which items of a state are weights, averages of weights, or training state."""

from collections.abc import Collection

from .. import _native
from .._native import constants as c
from .modules import unwrap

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
