"""Run(incremental=True) without a framework: the option, and a base that is an item of its own."""

import libckpt
import numpy as np
import pytest
from incremental_support import space
from libckpt import Run


def state_of(seed):
    base = np.random.default_rng(seed).integers(2**32, size=(512, 512), dtype=np.uint32)
    return {"model_base": {"w": base}, "model": {"head": np.zeros(8, np.float32)}}


def test_the_environment_overrides_the_keyword(memory, monkeypatch):
    shown = f"Run({str(memory)!r}, incremental=True)"
    assert repr(Run(memory, incremental=True)) == shown
    assert repr(Run.from_env(path=memory, incremental=True)) == shown
    monkeypatch.setenv("CKPT_INCREMENTAL", "1")
    assert repr(Run.from_env(path=memory)) == shown
    assert "incremental" not in repr(Run(memory))
    monkeypatch.setenv("CKPT_INCREMENTAL", "0")
    assert "incremental" not in repr(Run.from_env(path=memory, incremental=True))
    monkeypatch.setenv("CKPT_INCREMENTAL", "perhaps")
    with pytest.raises(libckpt.Error, match="CKPT_INCREMENTAL"):
        Run.from_env(path=memory)


@pytest.mark.parametrize("how", [{}, {"wait": False}])
def test_an_unchanged_item_is_stored_once_until_one_bit_changes(memory, how):
    state = state_of(0)
    with Run(memory, incremental=True) as run:
        for step in range(1, 11):
            state["model"]["head"] += 1
            run.save(step, state, **how)
        run.wait()
        assert space(memory) < 1.2 * space(memory / "checkpoint-1")
        state["model_base"]["w"][-1, -1] ^= 1
        run.save(11, state, **how)
    for step, expected in (10, state_of(0)), (11, state):
        resumed = state_of(1)
        Run(memory).resume(resumed, step)
        assert (resumed["model_base"]["w"] == expected["model_base"]["w"]).all()
