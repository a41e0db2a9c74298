"""JAX arrays cannot be filled, so a resume puts new ones in their places."""

from collections import namedtuple

import jax
import jax.numpy as jnp
import pytest
from libckpt import Run

Moments = namedtuple("Moments", "count mean")


def at(step, size=3):
    return {
        "model": {"dense": {"kernel": jnp.full(size, step, jnp.bfloat16)}},
        "optimizer": {"adam": (Moments(jnp.array(step), [jnp.full(2, step / 2)]),)},
        "random": {"key": jax.random.PRNGKey(step)},
    }


def test_arrays_are_replaced_and_the_structure_stays(tmp_path):
    Run(tmp_path).save(jnp.array(1), at(1), metrics={"loss": jnp.array(0.5)})
    state = at(0)
    old = state["model"]["dense"]["kernel"]
    assert Run(tmp_path).resume(state).metrics == {"loss": 0.5}
    assert jax.tree.structure(state) == jax.tree.structure(at(1))
    for loaded, saved in zip(jax.tree.leaves(state), jax.tree.leaves(at(1)), strict=True):
        assert isinstance(loaded, jax.Array) and loaded.dtype == saved.dtype
        assert (loaded == saved).all()
    assert not old.any()


def test_an_array_of_another_shape_is_a_mismatch(tmp_path):
    Run(tmp_path).save(1, at(1))
    state = at(0, size=4)
    with pytest.raises(ValueError, match=r"dense\.kernel"):
        Run(tmp_path).resume(state)
    assert state["optimizer"]["adam"][0].count == 0


def test_an_empty_dict_gains_jax_arrays(tmp_path):
    Run(tmp_path).save(1, at(1))
    model = {}
    Run(tmp_path).resume({"model": model})
    assert isinstance(model["dense"]["kernel"], jax.Array)


def weights(value):
    return {"dense": {"kernel": jnp.full(2, value)}}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "share, saved", [(dict, weights(2)), (lambda each: {"of": each}, {"of": weights(2)})]
)
def test_items_that_share_a_part_each_get_their_own_values(tmp_path, order, share, saved):
    Run(tmp_path).save(1, {"model": weights(1), "ema": saved})
    params = weights(0)
    state = dict([("model", params), ("ema", share(params))][::order])
    Run(tmp_path).resume(state)
    assert params["dense"]["kernel"].tolist() == [1, 1]
    assert jax.tree.leaves(state["ema"])[0].tolist() == [2, 2]


def test_one_dict_is_two_items_only_if_they_were_saved_alike(tmp_path):
    run, params = Run(tmp_path), weights(0)
    for step in (1, 2):
        run.save(step, {"ema": weights(step), "model": weights(1), "stats": {"step": step}})
    with pytest.raises(ValueError, match=r'\["ema"\] is the same dict as another item.* copy'):
        run.resume({"model": params, "ema": params})
    assert params["dense"]["kernel"].tolist() == [0, 0]
    run.resume({"model": params, "ema": params}, step=1)
    assert params["dense"]["kernel"].tolist() == [1, 1]
