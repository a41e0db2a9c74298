"""Checkpoints for the Trainer of Hugging Face.

`Trainer`, or `CheckpointMixin` in a subclass, saves into a run. `RetentionCallback` and
`last_checkpoint` are for a stock Trainer, which writes its own checkpoints.
"""

from ._plugins.retention_callback import RetentionCallback, last_checkpoint
from ._plugins.trainer.mixin import CheckpointMixin, Trainer

__all__ = ["CheckpointMixin", "RetentionCallback", "Trainer", "last_checkpoint"]
