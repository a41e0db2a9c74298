"""What tests/crash/trainer.c prints, for the tests that kill it."""

from collections import defaultdict


def events(output):
    """The steps of each kind of line."""
    steps = defaultdict(set)
    for line in output.splitlines():
        event, step = line.split()
        steps[event].add(int(step))
    return steps
