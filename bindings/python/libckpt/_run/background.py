"""Background saves, and how their failures are reported."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable

from .. import _native
from .._arrays import subscript
from .._files.checkpoint import Checkpoint
from .._native import constants as c
from .._native.errors import Error
from .borrowing import ADVICE, BorrowPlan, StepHook


class Job:
    """A save in the background. Dropping it neither stops the save nor hides its failure."""

    __module__ = "libckpt"

    def __init__(
        self, handle: _native.Job, step: int, find: Callable[[int], Checkpoint | None]
    ) -> None:
        self._handle, self._step, self._find = handle, step, find

    def result(self) -> Checkpoint | None:
        """Waits for the save, and raises its failure, which the run then does not raise again.

        Returns the checkpoint, or None if it has been removed since.
        """
        self._handle.wait()
        return self._find(self._step)

    def wait_captured(self) -> None:
        """Waits until the state may be changed again. The save may still fail."""
        self._handle.wait_captured()

    def done(self) -> bool:
        """Whether the save has ended, whether it succeeded or failed."""
        done = self._handle.is_done()
        if done:  # Polling is a way of waiting.
            self._handle.wait_captured()
        return done

    def __repr__(self) -> str:
        return f"<libckpt.Job for step {self._step}: {'done' if self.done() else 'saving'}>"


class Background:
    """The background saves of one run. Freeing `owner`, or exiting, waits for them."""

    def __init__(self, owner: object, run: _native.Run) -> None:
        # Unlike weakref.finalize, this also runs at the end of a multiprocessing.Process, and does
        # nothing in a forked child. The import is slow, and few programs need it.
        from multiprocessing.util import Finalize

        self.process = os.getpid()  # The only one whose exit waits.
        self._run = run
        self._hooks: dict[_native.Job, StepHook] = {}
        self._unguarded: tuple[_native.Job, str] | None = None  # With the name of such an item.
        self._has_warned = run.group.rank > 0
        Finalize(owner, self.wait_and_log, exitpriority=0)

    def start(
        self, step: int, state: _native.State, flags: int, plan: BorrowPlan | None
    ) -> _native.Job:
        if plan is None:
            return self._run.start_save(step, state, flags)
        _native.set_check(state, plan.find_change)
        job = self._run.start_save(step, state, flags | c.SAVE_NO_COPY, plan.storages)
        self._hooks[job] = StepHook(plan.optimizers, job.wait_captured)
        self._unguarded = (job, plan.unguarded) if plan.unguarded else None
        if not threading.main_thread().is_alive():
            job.wait_captured()  # Soon the saving thread could no longer call Python's check.
        return job

    def warn_if_unguarded(self) -> None:
        """Call it before the next save: only then is it clear that the caller does not wait."""
        if self._unguarded and not self._unguarded[0].was_awaited and not self._has_warned:
            self._has_warned = True
            _native.logger.warning(
                "nothing waits for copy=False to read %s, so a change meanwhile fails or tears "
                "the checkpoint; %s",
                subscript("state", self._unguarded[1]),
                ADVICE,
            )

    def wait(self) -> None:
        """Waits for the pending save, and raises a failure that has not been reported yet."""
        hooks = self._hooks.copy()  # Another thread may start the next one meanwhile.
        try:
            if not self._run.closed:
                self._run.wait()
        finally:
            for job, hook in hooks.items():
                job.wait_captured()
                hook.remove()
                self._hooks.pop(job, None)

    def wait_and_log(self) -> None:
        """Like wait(), for where an exception would reach nobody or hide another."""
        if _native.on_saving_thread():  # The cycle collector runs anywhere, even inside the save.
            threading.Thread(target=self.wait_and_log, daemon=False).start()
            return
        try:
            self.wait()
        except Error as error:
            _native.logger.error("%s", error)
