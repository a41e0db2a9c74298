"""Targets that overlap in memory must agree or fail, on the host and behind callbacks."""

import libckpt
import paddle
import pytest
import torch
from libckpt import Run
from libckpt._arrays import paddle as paddle_adapter
from run_support import flip_last_byte
from torch import nn


def on_host(values):
    return values.to(torch.complex64)


def behind_callbacks(values):
    """A conjugate view is moved as a device's tensor is, and has an address as that has."""
    return on_host(values).conj()


anywhere = pytest.mark.parametrize("place", [on_host, behind_callbacks])


def test_a_best_that_became_a_copy_does_not_overwrite_the_model(tmp_path):
    def fresh():
        model = nn.Linear(2, 2)
        return model, {"model": model, "best": {"weights": model.state_dict()}}

    run, (model, state) = Run(tmp_path), fresh()
    run.save(1, state)
    assert run.resume(fresh()[1]).step == 1
    state["best"]["weights"] = {name: each.clone() for name, each in model.state_dict().items()}
    nn.init.ones_(model.weight)
    run.save(2, state)
    model, state = fresh()
    before = model.weight.clone()
    with pytest.raises(libckpt.Error, match='"weight" of "model" and "weights.weight" of "best"'):
        run.resume(state)
    assert torch.equal(model.weight, before)


@anywhere
def test_the_same_view_in_two_items_fails_untouched(tmp_path, place):
    run, live = Run(tmp_path), place(torch.zeros(2))
    run.save(1, {"a": {"w": on_host(torch.ones(2))}, "b": {"w": on_host(torch.zeros(2))}})
    with pytest.raises(libckpt.Error, match="the same memory"):
        run.resume({"a": {"w": live}, "b": {"w": live.detach()}})
    assert not live.any()


def views(flat):
    return {"flat": flat}, {"even": flat[::2], "nested": {"odd": flat[1::2]}}


@anywhere
def test_a_flat_buffer_and_its_views_must_agree(tmp_path, place):
    run, values = Run(tmp_path), on_host(torch.arange(8.0))
    whole, parts = views(values)
    run.save(1, {"model": whole | parts, "whole": whole, "parts": parts})
    parts["nested"]["odd"] = -values[1::2]
    run.save(2, {"model": whole | parts, "whole": whole, "parts": parts})

    def resume(flat, step):
        run.resume(dict(zip(("whole", "parts"), views(flat), strict=True)), step)

    def restore(flat, step):
        whole, parts = views(flat)
        libckpt.restore(whole | parts, run.checkpoints()[step - 1])

    for load in (resume, restore):
        load(live := place(torch.zeros(8)), 1)
        assert live.tolist() == values.tolist()
        with pytest.raises(libckpt.Error, match="overlaps it in memory") as caught:
            load(live, 2)
        assert caught.value.status == "mismatch" and '"flat"' in str(caught.value)
    run.resume({"parts": views(live)[1]})
    assert live.real.tolist() == [0, -1, 2, -3, 4, -5, 6, -7]


@anywhere
def test_overlapping_targets_resume_past_damage(tmp_path, place):
    def state_of(flat):
        return dict(zip(("whole", "parts"), views(flat), strict=True))

    run = Run(tmp_path)
    for step in (1, 2):
        newest = run.save(step, state_of(on_host(torch.full([8], step))))
    flip_last_byte(newest.path / "parts.safetensors")
    assert run.resume(state_of(live := place(torch.zeros(8)))).step == 1
    assert live.tolist() == [1] * 8


def test_paddle_tensors_on_a_device_tell_where_they_lie():
    flat = paddle.zeros([8])
    whole, odd = (paddle_adapter._staged(each, 0).span for each in (flat, flat[1:6:2]))
    assert (whole.end - whole.begin, odd.begin - whole.begin, odd.end - whole.begin) == (32, 4, 24)
