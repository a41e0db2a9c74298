"""Contestants taking turns at their jobs."""

import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from contestants import Cost
from results import Results

LONG_ROUNDS = 3  # The most rounds of a part whose turns take seconds.

Turn = Callable[[Path], dict[str, Cost]]  # Does some jobs in an empty folder.


def race(turns: dict[str, Turn], folder: Path, rounds: int) -> Results:
    """Alternates the contestants, so that a slow spell of the machine falls on them all."""
    results: Results = defaultdict(lambda: defaultdict(list))
    for number in range(rounds + 1):
        print(f"round {number} of {rounds}" if number else "warm-up", file=sys.stderr)
        for name, turn in turns.items():
            folder.mkdir()
            os.sync()  # No contestant pays for the writes and deletions of the one before.
            for job, cost in turn(folder).items():
                if number:
                    results[job][name].append(cost)
            shutil.rmtree(folder)
    return results
