"""A say for Python in whether a background save may be committed."""

from collections.abc import Callable

from . import constants, structs
from .calls import check, never_freed, set_message
from .library import lib
from .runs import State

Check = Callable[[], str | None]  # Gives the reason for which the save must fail, if it must.


def _call_check(function: Check, error: int) -> int:
    try:
        reason = function()
    except BaseException as cause:  # ctypes would print it, and return anything.
        reason = f"its tensors could not be checked: {cause!r}"
    if reason is None:
        return constants.OK
    set_message(error, reason)
    return constants.INVALID


_CALL_CHECK = never_freed(structs.CheckFn(_call_check))


def set_check(state: State, function: Check) -> None:
    """`function` runs on the saving thread, so it must be quick and wait for nothing."""
    state.pointer.dependencies.append(function)
    check(lib.ckpt_state_set_check, state.pointer, _CALL_CHECK, function)
