"""Asks C which stored name the rules give to each target, without loading anything.

Each stored name stands for a scalar that holds its position. Restoring those tells every target
where it would be loaded from.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .. import _native
from .._files import files
from .._native import Reader, Rules
from .._native import constants as c
from .._native.errors import Error
from .._state import nested


class Pairing(NamedTuple):
    origins: dict[str, str]  # The stored name of each target that has one.
    missing: list[str]
    unexpected: list[str]  # As renamed.


def pair(stored: Iterable[str], targets: Iterable[str], rules: Rules) -> Pairing:
    """Pairs nothing if the rules are at fault, which the restore itself goes on to say."""
    names = list(stored)
    positions = files.save({name: np.array(index) for index, name in enumerate(names)})
    slots = {name: np.array(-1) for name in targets}
    naming = rules._replace(flags=c.RESTORE_PARTIAL, resize=(), remap=())
    with (
        Reader.open_memory(positions, _native.Options()) as reader,  # Without a log.
        nested.targets(slots) as flat,
        _native.ReportHandle() as report,
    ):
        try:
            reader.restore(flat, naming, report)
        except Error as error:
            if error.status != "mismatch":
                raise
        origins = {name: names[slot] for name, slot in slots.items() if slot >= 0}
        return Pairing(
            origins,
            report.tensors(c.OUTCOME_MISSING).names(),
            report.tensors(c.OUTCOME_UNEXPECTED).names(),
        )
