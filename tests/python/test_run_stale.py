"""Noticing a state that training has left behind."""

import random

import libckpt
import numpy as np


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
