"""What the files in 1.1/ hold, worked out without libckpt. Like them, it never changes."""

import argparse
import collections
import dataclasses
import datetime
import enum
import fractions
import pathlib
import types
from typing import Any, NamedTuple

import numpy as np
from contents_1_0 import state, weights

METADATA = {"commit": "0badcafe", "about": "gölden"}

# The records of stores name them by this, which is right in a copy at any place.
HERE = "file:///proc/self/cwd"


def averaged(step):
    return state(step) | {"ema": weights(step - 100)}


def partly_frozen(step):
    """The tensors of `network`: the first layer never changes."""
    layers = {"0": 1, "1": step}
    return {
        f"{layer}.{name}": value
        for layer, at in layers.items()
        for name, value in {
            "weight": np.arange(9, dtype=np.float32).reshape(3, 3) / 8 + at,
            "bias": np.full(3, -at, np.float32),
        }.items()
    }


def tiled(step):
    """Two ranks hold `w` and `v` by rows, and `c` by columns."""
    whole = weights(step)["w"]
    return {"w": whole, "v": -whole, "c": whole.T.copy(), "b": weights(step)["b"]}


@dataclasses.dataclass
class Best:
    loss: float
    seen: collections.deque


class Phase(enum.Enum):
    WARM = object()
    COOL = object()


class Point(NamedTuple):
    x: Any
    y: Any


class TrainState(NamedTuple):
    step: int
    params: dict
    opt_state: dict


def standard(step):
    """Each kind of object that needs no class."""
    return {
        "Counter": collections.Counter({step: 2}),
        "OrderedDict": collections.OrderedDict(b=step, a=0),
        "defaultdict": collections.defaultdict(list, a=[step]),
        "set": {step, "a"},
        "frozenset": frozenset([step]),
        "deque": collections.deque([step, 0.5], maxlen=5),
        "Namespace": argparse.Namespace(rate=step),
        "SimpleNamespace": types.SimpleNamespace(rate=step),
        "Path": pathlib.Path(f"data/{step}"),
        "PurePosixPath": pathlib.PurePosixPath(f"/data/{step}"),
        "PureWindowsPath": pathlib.PureWindowsPath(f"c:/{step}"),
        "timedelta": datetime.timedelta(step, 2, 3),
        "datetime": datetime.datetime(2000, 1, 2, step, tzinfo=datetime.timezone.utc),
        "date": datetime.date(2000, 1, step + 1),
        "range": range(step, 10, 2),
        "complex": complex(step, -1),
        "dtype": np.dtype("float16" if step else "int8"),
        "type": np.float16 if step else np.int8,
        "keys": {(1, 2): step, 0.5: "half", None: 3},
    }


def own_classes(step):
    """Fraction must be registered. One object is in both items."""
    best = Best(step / 4, collections.deque([step], maxlen=3))
    phase = Phase.COOL if step else Phase.WARM
    return {
        "best": best,
        "trainer": {
            "best": best,
            "phase": phase,
            "points": [Point(np.array([step]), step)],
            "share": fractions.Fraction(step, 7),
        },
    }


def train_state(step):
    return {"state": TrainState(step, weights(step), {"mu": weights(-step)["w"]})}


# What follows needs frameworks.


def network(step):
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3))
    model.load_state_dict({name: torch.tensor(each) for name, each in partly_frozen(step).items()})
    model[0].requires_grad_(False)
    return model


def training(step, backwards=False):
    """The state of `network`, whose optimizer may take the parameters in the other order."""
    import torch

    model = network(step)
    trained = list(model[1].parameters())
    optimizer = torch.optim.SGD(trained[::-1] if backwards else trained, 0.5, momentum=0.5)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 100)
    scheduler.last_epoch = step
    for each in trained if step else ():
        optimizer.state[each]["momentum_buffer"] = each.detach() * 2
    return {"model": model, "optimizer": optimizer, "scheduler": scheduler}


def shadows(model):
    """A list with a tensor for each parameter, as an EMA keeps."""
    return {"shadows": [each.detach() * 4 for each in model.parameters()]}


def scaled(step):
    """A tensor that wraps others, as a quantised one does."""
    import torch

    class Scaled(torch.Tensor):
        def __new__(cls, codes, scale):
            return torch.Tensor._make_wrapper_subclass(cls, codes.shape, dtype=torch.float32)

        def __init__(self, codes, scale):
            self.codes, self.scale = codes, scale

        def __tensor_flatten__(self):
            return ["codes"], self.scale

        @staticmethod
        def __tensor_unflatten__(inner, scale, *_):
            return Scaled(inner["codes"], scale)

        @classmethod
        def __torch_dispatch__(cls, function, *_):
            raise NotImplementedError(function)

    return Scaled(torch.full((2, 2), step, dtype=torch.int8), 0.25)


def of_frameworks(step):
    import jax
    import omegaconf
    import torch

    @jax.tree_util.register_pytree_node_class
    class Layer:
        def __init__(self, kernel, width):
            self.kernel, self.width = kernel, width

        def tree_flatten(self):
            return (self.kernel,), self.width

        @classmethod
        def tree_unflatten(cls, width, children):
            return cls(*children, width)

    return {
        "scaled": scaled(step),
        "size": torch.Size([step, 2]),
        "dtype": torch.bfloat16 if step else torch.int8,
        "layer": Layer(jax.numpy.asarray(weights(step)["w"]), step),
        "key": jax.random.key(step),
        "config": omegaconf.OmegaConf.create({"rate": step, "twin": "${rate}"}),
    }


def hyper_parameters():
    return {"seen": collections.deque([1, 2], maxlen=3), "keys": {(1, 2): 3}}
