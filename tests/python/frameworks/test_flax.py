"""flax and optax in a state: names, exports, warm starts, shardings and mismatches."""

import os
import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import libckpt
import optax
import pytest
import safetensors.numpy
from flax import nnx
from flax.core import FrozenDict
from flax.training.train_state import TrainState
from killed_loops import leaves
from libckpt import Run

WEIGHTS = ["batch_stats.mean", "params.layers_0.bias", "params.layers_0.kernel"]


class State(TrainState):
    batch_stats: dict
    noise: jax.Array


def train_state(seed, layers=1, tx=None):
    model = nn.Sequential([nn.Dense(2) for _ in range(layers)])
    return State.create(
        apply_fn=model.apply,
        params=model.init(jax.random.key(seed), jnp.ones(2))["params"],
        tx=tx or optax.adam(0.1),
        batch_stats={"mean": jnp.full(2, seed, jnp.bfloat16)},
        noise=jax.random.key(seed),
    )


def trained(seed):
    state = train_state(seed)
    return jax.jit(lambda it: it.apply_gradients(grads=it.params))(state)


def names_in(file):
    return sorted(safetensors.numpy.load_file(file))


def test_names_are_paths_and_an_export_has_only_the_weights(tmp_path):
    run = Run(tmp_path / "run", keep_best=1, metric="loss", mode="min", keep_training=1)
    for step in (1, 2):
        run.save(step, {"train": trained(step), "epoch": step}, {"loss": step})
    stored = names_in(run.best().path / "train.safetensors")
    assert {"step", "noise", "opt_state.0.mu.layers_0.kernel", *WEIGHTS} < set(stored)
    assert run.best().items == ("train",)
    assert names_in(run.export(tmp_path / "best") / "model.safetensors") == WEIGHTS
    subprocess.run([os.environ["CKPT"], "export", run.path, tmp_path / "again"], check=True)
    assert names_in(tmp_path / "again/model.safetensors") == WEIGHTS


@pytest.mark.parametrize("exported", [False, True])
def test_the_weights_warm_start_a_dict_or_a_train_state(tmp_path, exported):
    saved, fresh = trained(1), train_state(0)
    source = Run(tmp_path / "first").save(1, {"train": saved})
    source = source.export(tmp_path / "export") if exported else source

    target = {"params": fresh.params, "batch_stats": fresh.batch_stats}
    assert sorted(libckpt.restore(jax.tree.map(jnp.copy, target), source).loaded) == WEIGHTS
    with pytest.raises(TypeError, match="a State cannot change; restore into a dict"):
        libckpt.restore(fresh, source)

    state = {"train": fresh}
    assert not Run(tmp_path / "second").resume(state, fallback=source, skip="*.bias").resumed
    kernel = {**fresh.params["layers_0"], "kernel": saved.params["layers_0"]["kernel"]}
    expected = fresh.replace(params={"layers_0": kernel}, batch_stats=saved.batch_stats)
    assert state["train"].step == 0
    assert leaves(state["train"].replace(step=())) == leaves(expected.replace(step=()))


def test_a_resize_keeps_the_first_values_of_a_jax_array(tmp_path):
    source = Run(tmp_path).save(1, {"model": {"rows": jnp.ones(2)}})
    target = {"rows": jnp.full(3, 7.0)}
    libckpt.restore(target, source, resize="rows")
    assert isinstance(target["rows"], jax.Array) and target["rows"].tolist() == [1, 1, 7]


def test_an_optax_tuple_a_key_and_a_frozen_dict_are_items(tmp_path):
    def state(it):
        return {"params": FrozenDict(it.params), "opt_state": it.opt_state, "key": it.noise}

    Run(tmp_path).save(1, saved := state(trained(1)))
    Run(tmp_path).resume(fresh := state(train_state(0)))
    assert jax.tree.structure(fresh) == jax.tree.structure(saved)
    assert leaves(fresh) == leaves(saved)


def test_a_resume_needs_only_the_shapes_and_compiles_nothing_anew(tmp_path):
    Run(tmp_path).save(1, {"train": (saved := trained(1))})
    state = {"train": jax.eval_shape(lambda: saved)}
    Run(tmp_path).resume(state)
    assert leaves(state) == leaves(saved)
    assert jax.tree.map(jax.typeof, state["train"]) == jax.tree.map(jax.typeof, saved)


@pytest.mark.parametrize(
    ("saved", "fresh", "problem"),
    [
        ({"layers": 2}, {}, r'"params.layers_1" is only in the checkpoint'),
        ({}, {"layers": 2}, "layers_1"),
        (
            {},
            {"tx": optax.sgd(0.1)},
            r'\["opt_state"\]\[0\]: .* a ScaleByAdamState.*build the optimizer',
        ),
        ({}, {"tx": optax.adamw(0.1)}, "is a chain of 3 states, and was saved with 2"),
        ({"tx": optax.sgd(0.1, 0.9)}, {}, r"opt_state\.0"),
    ],
)
def test_another_model_or_optimizer_is_a_mismatch(tmp_path, saved, fresh, problem):
    Run(tmp_path).save(1, {"train": train_state(1, **saved)})
    state = {"train": (before := train_state(0, **fresh))}
    with pytest.raises(ValueError, match=problem):
        Run(tmp_path).resume(state)
    assert state["train"] is before


def module(seed, layers=1):
    return nnx.Sequential(*(nnx.Linear(2, 2, rngs=nnx.Rngs(seed)) for _ in range(layers)))


def test_an_nnx_module_is_filled_from_a_resume_or_an_export_even_if_it_is_abstract(tmp_path):
    saved = Run(tmp_path / "run").save(1, {"net": module(1)})
    resumed, restored = nnx.eval_shape(lambda: module(0)), module(0)
    Run(tmp_path / "run").resume({"net": resumed})
    report = libckpt.restore(restored, saved.export(tmp_path / "export"))
    assert sorted(report.loaded) == ["layers.0.bias", "layers.0.kernel"]
    assert leaves(resumed) == leaves(restored) == leaves(module(1))
    Run(tmp_path / "deeper").save(1, {"net": module(1, layers=2)})
    with pytest.raises(ValueError, match=r'\["layers"\]\[1\]'):
        Run(tmp_path / "deeper").resume({"net": module(0)})


def test_an_average_that_shares_the_variables_of_its_module_gets_its_own(tmp_path):
    Run(tmp_path).save(1, {"model": module(1), "ema": nnx.state(module(2))})
    model = module(0)
    Run(tmp_path).resume({"model": model, "ema": (ema := nnx.state(model))})
    assert (leaves(model), leaves(ema)) == (leaves(module(1)), leaves(module(2)))


def test_a_bare_array_resumes_unless_nnx_could_not_set_it(tmp_path):
    def holder(held):
        made = module(0)
        made.held = nnx.data(held)
        return made

    Run(tmp_path).save(1, {"model": holder([jnp.ones(1)])})
    Run(tmp_path).resume({"model": (fresh := holder([jnp.zeros(1)]))})
    assert fresh.held[0].tolist() == [1]
    with pytest.raises(TypeError, match="keep its arrays in nnx.Variables"):
        Run(tmp_path).save(2, {"model": holder((jnp.ones(1),))})


def test_a_warm_start_renews_an_optimizer_that_copies_the_parameters(tmp_path):
    source = Run(tmp_path / "first").save(1, {"train": (saved := train_state(1))})
    state = {"train": train_state(0, tx=optax.contrib.schedule_free_adamw(0.1))}
    Run(tmp_path / "second").resume(state, fallback=source)
    assert leaves(state["train"].opt_state.z) == leaves(saved.params)


def test_a_warm_start_keeps_the_seeds_of_an_nnx_module(tmp_path):
    def seeded(seed):
        return nnx.Sequential(module(seed), nnx.Dropout(0.5, rngs=nnx.Rngs(seed)))

    libckpt.restore(model := seeded(0), Run(tmp_path).save(1, {"model": seeded(1)}))
    assert list(map(leaves, model.layers)) == [leaves(module(1)), leaves(seeded(0).layers[1])]


def test_keep_training_leaves_the_arrays_of_jax_that_may_be_weights(tmp_path):
    run, it = Run(tmp_path, keep_training=1), trained(1)
    for step in (1, 2):
        weights = {"model": it.params, "stats": it.batch_stats, "critic": (it.params, it.opt_state)}
        run.save(step, weights | {"adam": it.opt_state, "key": it.noise})
    assert set(run.checkpoints()[0].items) == {"model", "stats", "critic"}


def test_the_children_of_a_pytree_follow_the_names_that_it_keeps_beside_them(tmp_path):
    @jax.tree_util.register_pytree_node_class
    class Named:
        def __init__(self, **values):
            self.values = values

        def tree_flatten(self):
            return list(self.values.values()), tuple(self.values)

        @classmethod
        def tree_unflatten(cls, names, values):
            return cls(**dict(zip(names, values, strict=True)))

    Run(tmp_path).save(1, {"x": Named(a=jnp.array(1), b=jnp.array(2), c=3)})
    Run(tmp_path).resume(state := {"x": Named(b=jnp.array(0), a=jnp.array(0))})
    assert state["x"].values == {"a": 1, "b": 2, "c": 3}


SHARDED = """
import sys, jax, jax.numpy as jnp, libckpt, optax
from flax.training.train_state import TrainState
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

def state(value, *axes):
    mesh = Mesh(jax.devices(), "x")
    def placed(array):
        return jax.device_put(array, NamedSharding(mesh, P(*axes) if array.ndim == 2 else P()))
    params = {"w": value * jnp.arange(16, dtype=jnp.bfloat16).reshape(4, 4)}
    train = TrainState.create(apply_fn=None, params=params, tx=optax.adam(0.1))
    return jax.tree.map(placed, {
        "train": train.replace(step=jnp.asarray(value)), "key": jax.random.key(value)})

libckpt.Run(sys.argv[1]).save(1, saved := state(3, "x"))
wanted = state(0, None, "x")
for fresh in dict(wanted), jax.tree.map(
    lambda it: jax.ShapeDtypeStruct(it.shape, it.dtype, sharding=it.sharding), wanted
):
    libckpt.Run(sys.argv[1]).resume(fresh)
    for ours, values, place in zip(*map(jax.tree.leaves, (fresh, saved, wanted)), strict=True):
        assert ours.dtype == values.dtype and (ours == values).all(), (ours, values)
        assert ours.sharding.is_equivalent_to(place.sharding, ours.ndim), (ours, ours.sharding)
    assert len(fresh["train"].params["w"].devices()) == 4

libckpt.Run(sys.argv[1]).save(2, {"w": jnp.arange(4.0)})
with jax.set_mesh(jax.make_mesh((4,), "x")):
    fresh = {"w": jax.eval_shape(lambda: jnp.zeros(4, out_sharding=P("x")))}
    libckpt.Run(sys.argv[1]).resume(fresh)
assert fresh["w"].tolist() == [0, 1, 2, 3] and fresh["w"].sharding.shard_shape((4,)) == (1,)
"""


def test_arrays_keep_their_dtypes_and_take_the_shardings_of_the_live_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "4")
    subprocess.run([sys.executable, "-c", SHARDED, tmp_path], check=True)
