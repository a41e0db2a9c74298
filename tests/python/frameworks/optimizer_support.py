"""Small models whose layers come in any order, and checkpoints without the records of 1.1."""

import logging

import libckpt
import pytest
import torch
from torch import nn


class Net(nn.Module):
    """Its layers have one shape, so that only names tell their moments apart."""

    def __init__(self, order="abc", tied=False):
        super().__init__()
        for name in order:
            torch.manual_seed(ord(name))
            self.add_module(name, nn.Linear(4, 4))
        if tied:
            self.c.weight = self.a.weight

    def forward(self, x):
        for name in sorted(self._modules):
            x = self._modules[name](x).tanh()
        return x


def train(model, *steppers, steps=2):
    for _ in range(steps):
        model.zero_grad()
        model(torch.eye(4)).square().sum().backward()
        for each in steppers:
            each.step()


def assert_same_weights(left, right):
    torch.testing.assert_close(dict(left.state_dict()), dict(right.state_dict()), rtol=0, atol=0)


def save(folder, state, release="1.1", step=1):
    """1.0 stored the same trees, and nothing about the objects that they came from."""
    if release == "1.0":
        state = {name: each.state_dict() for name, each in state.items()}
        state = {name: Plain(tree) for name, tree in state.items()}
    return libckpt.Run(folder).save(step, state)


class Plain:
    def __init__(self, tree):
        self.state_dict, self.load_state_dict = lambda: tree, tree.update


def assert_refused(folder, state, message):
    """The resume must be a mismatch that says what to do, and leave the model as it is."""
    before = {name: each.clone() for name, each in state["model"].state_dict().items()}
    with pytest.raises(libckpt.Error, match=f"{message}.*optional=") as raised:
        libckpt.Run(folder).resume(state)
    assert raised.value.status == "mismatch"
    torch.testing.assert_close(dict(state["model"].state_dict()), before, rtol=0, atol=0)


def warnings(caplog):
    return [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]
