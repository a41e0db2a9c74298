"""States and damage for the tests of runs."""

import numpy as np


def at(step):
    """A state whose every value says which step it is from."""
    return {"model": {"w": np.full(4, step, np.float32)}, "optimizer": {"step": step}}


def steps(run):
    return [checkpoint.step for checkpoint in run.checkpoints()]


def flip_last_byte(path):
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)
