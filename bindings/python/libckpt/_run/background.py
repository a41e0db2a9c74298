"""Background saves and uploads, and how their failures are reported."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator

from .. import _native
from .._arrays import subscript
from .._files.checkpoint import Checkpoint
from .._native import constants as c
from .._native.errors import Error
from . import exiting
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
    """The background saves and uploads of one run. Freeing `owner`, or exiting, waits for them."""

    def __init__(self, owner: object, run: _native.Run, *, uploads: bool) -> None:
        # Unlike weakref.finalize, this also runs at the end of a multiprocessing.Process, and does
        # nothing in a forked child. The import is slow, and few programs need it.
        from multiprocessing.util import Finalize

        self.process = os.getpid()  # The only one whose exit waits.
        self._run, self._uploads = run, uploads
        self._has_saved = False
        self._latest: _native.Job | None = None
        self._hooks: dict[_native.Job, StepHook] = {}
        self._unguarded: tuple[_native.Job, str] | None = None  # With the name of such an item.
        self._has_warned = run.group.rank > 0
        Finalize(owner, self._finish, exitpriority=0)
        if uploads:
            exiting.add(self._finish_at_exit)

    def start(
        self, step: int, state: _native.State, flags: int, plan: BorrowPlan | None
    ) -> _native.Job:
        if plan is None:
            self._latest = self._run.start_save(step, state, flags)
            return self._latest
        _native.set_check(state, plan.find_change)
        with plan.fence.reading_clones():
            job = self._run.start_save(step, state, flags | c.SAVE_NO_COPY, plan.storages)
        self._latest = job
        self._hooks[job] = StepHook(plan, job)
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

    def before_save(self) -> None:
        self._has_saved = True
        self.wait_for_save()

    def wait_for_save(self) -> None:
        """Like wait(), but not for the uploads."""
        if not self._uploads:
            self.wait()
            return
        with self._releasing_state():
            job = self._latest
            if job and not job.was_reported and self.process == os.getpid():
                job.wait()

    def wait(self) -> None:
        """Waits for the pending save and the uploads, and raises a failure not yet reported."""
        job = self._latest
        with self._releasing_state():
            try:
                if not self._run.closed:
                    self._run.wait("uploading" if self._uploads else "saving")
            finally:
                if job and job.is_done():
                    job.was_reported = True

    def wait_and_log(self) -> bool:
        """Like wait(), for where an exception would reach nobody or hide another."""
        try:
            self.wait()
        except Error as error:
            _native.logger.error("%s", error)
            return False
        return True

    @contextlib.contextmanager
    def _releasing_state(self) -> Iterator[None]:
        hooks = self._hooks.copy()  # Another thread may start the next one meanwhile.
        try:
            yield
        finally:
            for job, hook in hooks.items():
                job.wait_captured()
                hook.remove()
                self._hooks.pop(job, None)

    def _finish(self) -> None:
        """The cycle collector runs anywhere, even inside the save or upload to wait for.

        Nor does dropping a run that has only resumed hold anyone up for the uploads that it found.
        """
        on_main_thread = threading.current_thread() is threading.main_thread()
        may_wait = on_main_thread and self._has_saved and not _native.stores.is_serving()
        elsewhere = self._uploads and not (may_wait or self._run.closed or exiting.has_begun())
        if _native.on_saving_thread() or elsewhere:
            threading.Thread(target=self._finish_here, daemon=False).start()
        else:
            self._finish_here()

    def _finish_here(self) -> None:
        try:
            self._wait_or_close()
        finally:
            exiting.discard(self._finish_at_exit)

    def _finish_at_exit(self) -> None:
        try:
            self._wait_or_close()
        except KeyboardInterrupt:  # It would keep Python from stopping its other threads.
            _native.logger.warning("interrupted; the next start of the run goes on uploading")

    def _wait_or_close(self) -> None:
        """Only closing stops the uploads, which must not call a Python that is going away."""
        drained = False
        try:
            drained = self.wait_and_log()
        finally:
            if self._uploads and not drained:
                self._run.close()
