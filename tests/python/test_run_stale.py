"""Noticing a state that training has left behind."""

import random

import libckpt
import numpy as np
import pytest


def test_a_state_that_is_rebound_warns_once(tmp_path, caplog):
    params = {"w": np.zeros(4, np.float32)}
    stats, generator = {"step": 0, "loss": 1.0}, np.random.default_rng(0)
    state = {"model": params, "stats": stats, "rng": libckpt.rng, "generator": generator}
    run = libckpt.Run(tmp_path)
    for step in (1, 2, 3):
        params = {"w": params["w"] + generator.normal() + random.gauss(0, 1)}
        stats.update(step=step, loss=1 / step)
        run.save(step, state)
    [warning] = caplog.messages
    assert "the weights of step 2 are the same as those in" in warning


def test_numbers_beside_the_weights_do_not_hide_that(tmp_path, caplog):
    run = libckpt.Run(tmp_path)
    for step in (1, 2):
        run.save(step, {"model": {"w": np.zeros(4), "step": step, "count": np.array(step)}})
    assert len(caplog.messages) == 1


def test_weights_that_are_plain_numbers_stay_quiet(tmp_path, caplog):
    run = libckpt.Run(tmp_path)
    for step in (1, 2):
        run.save(step, {"model": {"slope": step / 10}})
    assert not caplog.messages


@pytest.mark.parametrize("moving", [None, "w", "slope", "counts"])
def test_without_a_weights_item_the_others_are_judged(tmp_path, caplog, moving):
    params = {"w": np.zeros(4), "slope": np.zeros(()), "counts": np.zeros(2, int)}
    run = libckpt.Run(tmp_path)
    for step in (1, 2):
        if moving:
            params[moving] += 1
        others = {"opt_state": {"m": np.full(4, step / 2)}, "random": {"key": np.full(2, step)}}
        run.save(step, {"params": params, "stats": {"loss": np.array(step / 2)}, **others})
    assert len(caplog.messages) == (moving is None)
    assert all("right if no update came between them" in each for each in caplog.messages)


def test_a_state_without_arrays_of_floats_has_no_weights(tmp_path, caplog):
    run = libckpt.Run(tmp_path)
    for step in (1, 2):
        run.save(step, {"data": {"order": np.arange(4)}, "optimizer": {"m": np.zeros(4)}})
    assert not caplog.messages
