"""Objects and models on meta, among real ranks."""

import random

import libckpt
import pytest
import torch
import torch.distributed as dist
from ranks import launch
from test_fsdp import build, train, values


def resume_on_meta(folder):
    train(saved := build(1), 1)
    libckpt.Run(folder).save(1, saved | {"epoch": 3})
    train(saved, 1)
    with torch.device("meta"):
        fresh = build(0, saved["model"].lm_head.weight.device_mesh) | {"epoch": 0}
    assert fresh["model"].lm_head.weight.is_meta
    libckpt.Run(folder).resume(fresh)
    train(fresh, 1)
    return values(fresh) == values(saved), fresh["epoch"]


def test_a_sharded_model_on_meta_resumes_exactly(tmp_path):
    assert launch(2, resume_on_meta, tmp_path) == [(True, 3)] * 2


def save_what_differs(folder):
    run, own = libckpt.Run(folder), random.Random(dist.get_rank())
    train(state := build(1), 1)
    for item in [state["optimizer"]], {"n": 1, "own": own}:
        with pytest.raises(TypeError, match="each rank has its own.*an item of its own"):
            run.save(1, {"item": item})
    run.save(1, {"generators": [own], "models": [state["model"]]})
    fresh, other = random.Random(9), build(0)
    run.resume({"generators": [fresh], "models": [other["model"]]})
    assert values(other).items() <= values(state).items()
    return fresh.random()


def test_what_each_rank_has_for_itself_is_never_taken_from_rank_0(tmp_path):
    expected = [random.Random(rank).random() for rank in range(2)]
    assert launch(2, save_what_differs, tmp_path) == expected
