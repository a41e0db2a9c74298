"""Finishing uploads when the program ends, while the stores that are in Python still work."""

import contextlib
import functools
import importlib
import os
import threading
from collections.abc import Callable

# What to call at the exit of each process. A forked child inherits its parent's entry.
_jobs: dict[Callable[[], None], int] = {}


def has_begun() -> bool:
    """Whether the caller is an exit handler."""
    main = threading.main_thread()
    return threading.current_thread() is main and not main.is_alive()


def add(job: Callable[[], None]) -> None:
    _jobs[job] = os.getpid()
    _register()


def discard(job: Callable[[], None]) -> None:
    _jobs.pop(job, None)


@functools.cache
def _register() -> None:
    """By the time of atexit, thread pools refuse work, and so asyncio cannot resolve a name.

    They stop in a hook of `threading`. Such hooks run newest first, so theirs is imported before.
    """
    with contextlib.suppress(AttributeError, RuntimeError):  # It is private, or it is too late.
        importlib.import_module("concurrent.futures.thread")
        threading._register_atexit(_run_jobs)  # type: ignore[attr-defined]


def _run_jobs() -> None:
    for job, process in _jobs.copy().items():
        if process == os.getpid():
            job()
