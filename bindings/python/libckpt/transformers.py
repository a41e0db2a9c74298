"""Checkpoints for the Trainer of Hugging Face."""

from ._plugins.retention_callback import RetentionCallback, last_checkpoint

__all__ = ["RetentionCallback", "last_checkpoint"]
