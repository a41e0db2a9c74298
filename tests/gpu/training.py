"""A small model with its optimizer, trained without a single wait for the device."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first = nn.Parameter(torch.randn(width, width))
        self.second = nn.Parameter(torch.randn(width))
        self.frozen = nn.Parameter(torch.randn(3), requires_grad=False)
        self.register_buffer("seen", torch.zeros(2))


def build(device, width=64, kind=torch.optim.AdamW, steps=0, **options):
    model = Model(width).to(device)
    state = {"model": model, "optimizer": kind([model.first, model.second], lr=0.1, **options)}
    for _ in range(steps):
        train(state)
    return state


def train(state):
    """Changes all that the state holds."""
    model = state["model"]
    model.seen.add_(1)
    model.frozen.add_(1)
    for each in (model.first, model.second):
        each.grad = each.detach().clone()
    state["optimizer"].step()
    state["optimizer"].zero_grad()


def values(state):
    """Copies on the host, in the form of saved()."""
    optimizer = state["optimizer"].state_dict()["state"]
    return _on_host({"model": state["model"].state_dict(), "optimizer": optimizer})


def saved(checkpoint):
    return {"model": checkpoint.load("model"), "optimizer": checkpoint.load("optimizer")["state"]}


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def _on_host(tree):
    if isinstance(tree, dict):
        return {key: _on_host(value) for key, value in tree.items()}
    return tree.to("cpu", copy=True) if isinstance(tree, torch.Tensor) else tree
