"""The property of test_objects.py, with the objects of torch, JAX, flax, Keras and OmegaConf."""

import flax
import jax
import jax.numpy as jnp
import keras
import numpy as np
import optax
import pytest
import tensorflow as tf
import torch
from flax import nnx
from flax.training.train_state import TrainState
from object_support import STANDARD, Kinds, check_round_trips
from omegaconf import OmegaConf
from torchao.optim.subclass_8bit import OptimState8bit

SGD = optax.sgd(0.1)


@flax.struct.dataclass
class Struct:
    first: object
    second: object
    epoch: int = flax.struct.field(pytree_node=False, default=0)


@jax.tree_util.register_pytree_node_class
class Node:
    def __init__(self, *children):
        self.children = list(children)

    def tree_flatten(self):
        return self.children, None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


def torch_module(draw):
    torch.manual_seed(draw.randrange(2**31))
    return torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))


def quantised(draw):
    values = OptimState8bit.zeros(256)
    values.codes.fill_(draw.randrange(256))
    return values


def keras_layer(draw):
    layer = keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant(draw.random()))
    layer.build((1, 2))
    return layer


def config(draw):
    return OmegaConf.create({"sizes": [1] * draw.randrange(3), "more": {"rate": draw.random()}})


VALUES = [
    lambda draw: draw.choice([torch.bfloat16, torch.int8, torch.device("cpu"), tf.float16]),
    lambda draw: draw.choice([jnp.float32, jnp.bfloat16, torch.Size([2, 3])]),
    config,
]
ARRAYS = [
    lambda draw: torch.tensor([draw.random()], dtype=torch.bfloat16),
    lambda draw: jnp.asarray(np.float32([draw.random()])),
    lambda draw: jnp.asarray(draw.random()),  # Its type is weak.
    lambda draw: jax.random.key(draw.randrange(99)),
    lambda draw: jax.random.key(draw.randrange(99), impl="rbg"),
    lambda draw: tf.constant([draw.random()]),
    quantised,
]
TWINS = [
    torch_module,
    keras_layer,
    lambda draw: torch.Generator().manual_seed(draw.randrange(99)),
    lambda draw: nnx.Linear(1, 1, rngs=nnx.Rngs(draw.randrange(99))),
    lambda draw: nnx.Rngs(draw.randrange(99)),
    lambda draw: nnx.state(nnx.Rngs(draw.randrange(99))),
    lambda draw: nnx.Param(jnp.asarray(draw.random())),
    lambda draw: tf.Variable([draw.random()]),
]
TWIN_CONTAINERS = [
    Node,
    lambda a, b: Struct(a, b, epoch=len(str(type(a)))),
    lambda a, b: flax.core.FrozenDict(a=[a], b=(b,)),
    lambda a, b: optax.ScaleByAdamState(0, a, b),
    lambda a, b: TrainState(a, print, {"w": b}, SGD, ()),
]
KINDS = Kinds(
    STANDARD.values[::4] + 2 * VALUES,
    STANDARD.arrays + ARRAYS,
    STANDARD.twins + TWINS,
    STANDARD.containers,
    STANDARD.twin_containers + 2 * TWIN_CONTAINERS,
)


def describe(value, again):
    if isinstance(value, OptimState8bit):
        return again(value.codes), again(value.scale), value.signed, value.dtype
    if isinstance(value, torch.Tensor):
        return value.dtype, value.tolist()
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return str(value.dtype), jax.random.key_data(value).tolist()
    if isinstance(value, jax.Array):
        return value.dtype, value.weak_type, value.tolist()
    if isinstance(value, tf.Tensor | tf.Variable):
        return again(value.numpy())
    if isinstance(value, keras.Layer):
        return again(value.get_weights())
    if isinstance(value, torch.nn.Module):
        return again(value.state_dict())
    if isinstance(value, torch.Generator):
        return hash(value.get_state().numpy().tobytes()), 0
    if isinstance(value, nnx.Pytree | nnx.Variable | nnx.State):
        return again(jax.tree.leaves(value))
    if isinstance(value, TrainState):
        return again((value.step, value.params)), value.apply_fn, value.tx is SGD
    return repr(value) if OmegaConf.is_config(value) or isinstance(value, tf.DType) else None


@pytest.mark.parametrize("first", range(0, 150, 50))
def test_what_a_save_accepts_a_resume_restores(tmp_path, first):
    for seed in range(first, first + 50):
        check_round_trips(KINDS, seed, tmp_path / str(seed), describe)
