"""Keeps what signal handlers raise out of ctypes callbacks.

Python runs a handler wherever the main thread happens to be, even on entry to a callback, before
any `try`. ctypes would drop the exception and hand C an arbitrary result, so that a transfer might
pass for done. While C runs, every handler is therefore wrapped in one that cannot raise.
"""

import _signal  # type: ignore[import-not-found]  # `signal` turns each result into an enum, slowly
import ctypes
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

_NUMBERS = sorted(map(int, signal.valid_signals()))
# These are sent to interrupt. Other handlers wait for the call to end, as they do for any C
# function: one that saves on SIGTERM must not do so in the middle of a save.
_URGENT = (signal.SIGINT, signal.SIGALRM)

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


class Shield:
    """Stands in for the signal handlers during one call, and tells `fail` what they raise."""

    def __init__(self, fail: Callable[[BaseException], None]) -> None:
        self._fail = fail
        self._handlers: dict[int, Any] = {}
        self._postponed: dict[int, Any] = {}
        self.active = True

    def install(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        for number, handler in zip(_NUMBERS, map(_signal.getsignal, _NUMBERS), strict=True):
            if callable(handler) and handler is not self:
                self._handlers[number] = handler
                _swap_handler(number, self)

    def remove(self) -> None:
        """Puts the handlers back and runs the postponed ones. Clear `active` first."""
        try:
            for number, handler in self._handlers.items():
                if _signal.getsignal(number) is self:
                    _swap_handler(number, handler)
        finally:
            for number, handler in self._postponed.items():
                self._run(handler, number, None)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        handler = self._handlers[number]
        if not self.active:  # A signal cut `remove` short.
            handler(number, frame)
        elif number in _URGENT:
            self._run(handler, number, frame)
            self.install()  # The handler may have set another, for a second Ctrl-C.
        else:
            self._postponed[number] = handler

    def _run(self, handler: Any, number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except BaseException as error:
            self._fail(error)
