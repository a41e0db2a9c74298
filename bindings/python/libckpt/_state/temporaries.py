"""Warns if a load has put new values into a dict that its caller has not kept."""

import sys
from collections.abc import Mapping
from typing import Any

from .._arrays import subscript
from .._native import logger


def _references(argument: object) -> int:
    return sys.getrefcount(argument)


# What getrefcount() gives, within a function, for an argument that was written into the call.
_UNKEPT = _references({})


def copy_if_unkept(references: int, argument: object) -> dict[Any, Any]:
    """A copy of the dict that a public function was called with, if its caller has not kept it.

    That function must call this one itself, with what getrefcount() gives for its argument.
    """
    if references > _UNKEPT or type(argument) is not dict:
        return {}
    # From Python 3.14, a local variable lends its reference to a call, and so is not counted.
    caller = sys._getframe(1).f_back if sys.version_info >= (3, 14) else None
    is_kept = caller and any(each is argument for each in caller.f_locals.values())
    return {} if is_kept else dict(argument)


def warn_of_lost(before: Mapping[Any, Any], after: Mapping[Any, Any], where: str) -> None:
    if replaced := [key for key, value in before.items() if after[key] is not value]:
        logger.warning(
            "%s cannot change, so the loaded value has replaced it in a dict that the program has "
            "not kept; put the dict in a variable, and read the value from it afterwards",
            subscript(where, replaced[0]),
        )
