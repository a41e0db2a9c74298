"""Keeps what signal handlers raise out of ctypes callbacks.

Python runs a handler wherever the main thread happens to be, even on entry to a callback, before
any `try`. ctypes would drop the exception and hand C an arbitrary result, so that a transfer might
seem complete. While C runs, every handler is therefore wrapped in one that cannot raise.
"""

import _signal  # type: ignore[import-not-found]  # `signal` turns each result into an enum, slowly
import ctypes
import itertools
import os
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

_NUMBERS = sorted(map(int, signal.valid_signals()))
# These are sent to interrupt. Other handlers wait for the call to end, as they do for any C
# function: one that saves on SIGTERM must not do so in the middle of a save.
_INTERRUPTS = (signal.SIGINT, signal.SIGALRM)

_sigaction = ctypes.PyDLL(None).sigaction
_Action = ctypes.c_uint64 * 32  # Room for any system's struct sigaction.


def _swap_handler(number: int, handler: Any) -> None:
    """Changes only the Python side, so that SA_RESTART and faulthandler's hooks stay."""
    action = _Action()
    _sigaction(number, None, action)
    try:
        _signal.signal(number, handler)
    finally:
        _sigaction(number, action, None)


class SignalGuard:
    """Replaces the signal handlers during one call, and passes what they raise to `on_error`."""

    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        self._on_error = on_error
        self._handlers: dict[int, Any] = {}
        self._postponed: dict[int, Any] = {}
        self._process = os.getpid()
        self.active = True

    def install(self) -> None:
        if threading.current_thread() is threading.main_thread():
            handled = map(callable, map(_signal.getsignal, _NUMBERS))
            for number in itertools.compress(_NUMBERS, handled):
                self._wrap(number)

    def _wrap(self, number: int) -> None:
        self._handlers[number] = _signal.getsignal(number)
        _swap_handler(number, self)

    def remove(self) -> None:
        """Puts the handlers back, and runs the postponed ones."""
        try:
            for number in self._handlers:
                if _signal.getsignal(number) is self:
                    _swap_handler(number, self._handlers[number])
        finally:
            for number, handler in list(self._postponed.items()):
                self._run(handler, number, None)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        handler = self._handlers[number]
        if not self.active or os.getpid() != self._process:  # Left behind by a signal or a fork.
            handler(number, frame)
        elif number in _INTERRUPTS:
            before = _signal.getsignal(number)
            self._run(handler, number, frame)
            after = _signal.getsignal(number)
            if callable(after) and after not in (before, self):  # Set for a second Ctrl-C.
                self._wrap(number)
        else:
            self._postponed[number] = handler

    def _run(self, handler: Any, number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except BaseException as error:
            self._on_error(error)
