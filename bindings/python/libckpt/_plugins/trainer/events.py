"""What a Trainer's run does between saves, as a callback that comes after all the others."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from transformers import TrainerCallback

from ..._native import local_path
from .training import Training


class Events(TrainerCallback):  # type: ignore[misc,unused-ignore]
    """It also stands in for Trainer's callback that saves on SIGTERM.

    That one writes into checkpoint-N itself, in the middle of a step, and on each rank alone.
    """

    def __init__(
        self, training: Training, folder: Callable[[], str], save: Callable[[], None]
    ) -> None:
        self._training, self._folder, self._save = training, folder, save
        self._jit: Any = None

    @contextlib.contextmanager
    def installed_in(self, handler: Any) -> Iterator[None]:
        jit = [each for each in handler.callbacks if getattr(each, "jit_manager", None)]
        self._jit = jit[0] if jit else None
        handler.callbacks = [*(each for each in handler.callbacks if each not in jit), self]
        try:
            yield
        finally:
            handler.callbacks = [*(each for each in handler.callbacks if each is not self), *jit]

    def on_train_begin(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        self._training.begin(local_path(self._folder()), state)

    def on_step_end(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        control.should_save |= self._training.is_due(state.global_step)
        if self._jit and self._training.any_rank(self._jit.jit_manager.is_checkpoint_requested):
            self._jit.jit_manager.is_checkpoint_requested = False
            control.should_training_stop = True
            # An evaluation that is due may outlast the grace period, so it gets a second save.
            control.should_save &= control.should_evaluate
            self._save()

    def on_save(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        self._training.check_unchanged(state.global_step)

    def on_train_end(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        if self._jit:
            self._jit.on_train_end(args, state, control, **context)
