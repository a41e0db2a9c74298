"""Pickles what the libckpt that it imports reads from runs. Usage: survey.py OUTPUT RUN..."""

import pickle
import sys
from pathlib import Path

import libckpt
import torch
from golden_support import exactly

REFUSED = "refused"


def plain(value):
    """Without the classes of containers, which 1.0 does not record."""
    if isinstance(value, torch.Tensor):
        return str(value.dtype), exactly(value.double().numpy())
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return list(map(plain, value)) if isinstance(value, list | tuple) else exactly(value)


def attempt(read, *arguments):
    try:
        return plain(read(*arguments))
    except libckpt.Error:
        return REFUSED


def survey(path):
    found = {}
    for each in libckpt.Run(path).checkpoints():
        found[each.step, "marks"] = plain([each.metrics, each.pinned])
        found |= {(each.step, name): attempt(each.load, name) for name in each.items}
    return found


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps({path: survey(path) for path in sys.argv[2:]}))
