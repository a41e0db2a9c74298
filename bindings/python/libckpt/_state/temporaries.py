"""Warns if a load has put new values into a dict that its caller has not kept."""

import sys
from collections.abc import Mapping
from typing import Any

from .._arrays import subscript
from .._native import logger


def _references(argument: object) -> int:
    return sys.getrefcount(argument)


# What getrefcount() gives, within a function, for an argument that was written into the call.
# From Python 3.14, a variable may count no more than that.
UNKEPT = _references({}) if sys.version_info < (3, 14) else 0


def warn_of_lost(before: Mapping[Any, Any], after: Mapping[Any, Any], where: str) -> None:
    if replaced := [key for key, value in before.items() if after[key] is not value]:
        logger.warning(
            "%s cannot change, so the loaded value has replaced it in a dict that the program has "
            "not kept; put the dict in a variable, and read the value from it afterwards",
            subscript(where, replaced[0]),
        )
