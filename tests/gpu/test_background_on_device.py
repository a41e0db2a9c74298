"""A background save stores the values of the moment of the call, however late the copies are."""

import os

import accelerator
import libckpt
import pytest
import torch
from training import assert_same, build, saved, train, values


@pytest.fixture
def run(tmp_path):
    with libckpt.Run(tmp_path, durable=False) as opened:
        yield opened


def twins(device, **options):
    """A state that the device is still training, and the values that it will have."""
    torch.manual_seed(1)
    expected = values(build(device, steps=2, **options))
    torch.manual_seed(1)
    state = build(device, steps=1, **options)
    accelerator.delay(device)
    train(state)
    return state, expected


def test_a_snapshot_is_whole_when_the_call_returns(run, device):
    run.save(0, build(device), wait=False)  # It makes the side stream, and pins the memory.
    state, expected = twins(device)
    job = run.save(1, state, wait=False)
    train(state)
    assert_same(saved(job.result()), expected)


@pytest.mark.parametrize(
    "options",
    [{"foreach": False}, {"foreach": True}, {"fused": True}, {"kind": torch.optim.SGD}],
    ids=str,
)
def test_steps_wait_for_the_copies(run, device, options):
    state, expected = twins(device, **options)
    with accelerator.late_copies(device):
        job = run.save(1, state, wait=False, copy=False)
        train(state)
        train(state)
    assert_same(saved(job.result()), expected)


def test_a_step_on_another_stream_waits_too(run, device):
    state, expected = twins(device)
    with accelerator.late_copies(device):
        job = run.save(1, state, wait=False, copy=False)
        with accelerator.new_stream(device):
            train(state)
    assert_same(saved(job.result()), expected)


def test_a_change_before_the_step_fails_the_save(run, device):
    state = build(device, steps=1)
    torch.ones(1, device=device).clamp_(-0.1, 0.1)  # CUDA waits for all streams to load a kernel.
    with accelerator.late_copies(device), torch.no_grad():
        job = run.save(1, state, wait=False, copy=False)
        state["model"].first.clamp_(-0.1, 0.1)
        train(state)
    with pytest.raises(libckpt.Error, match=r"a \[64, 64\] tensor .* changed in place"):
        job.result()


def test_memory_is_not_reused_while_it_is_read(run, device):
    state, expected = twins(device)
    with accelerator.late_copies(device):
        job = run.save(1, state, wait=False, copy=False)
        for each in state["model"].parameters():
            each.data = torch.zeros_like(each)
        del state
        others = [torch.ones(64, 64, device=device) for _ in range(8)]
    assert_same(saved(job.result()), expected)
    assert all(each.cpu().eq(1).all() for each in others)


@pytest.mark.parametrize("size", [8, 17 << 20], ids=["cloned", "too large to clone"])
def test_what_no_step_guards_may_change_at_once(run, device, size):
    total = torch.ones(size, device=device)
    with accelerator.late_copies(device):
        job = run.save(1, {"sums": {"total": total}}, wait=False, copy=False)
        total.add_(1)
    assert job.result().load("sums")["total"].eq(1).all()


def test_training_may_go_on_in_another_stream_than_the_save(run, device):
    total = torch.ones(8, device=device)
    with accelerator.late_copies(device):
        with accelerator.new_stream(device):
            accelerator.delay(device)
            job = run.save(1, {"sums": {"total": total}}, wait=False, copy=False)
        total.add_(1)
    assert job.result().load("sums")["total"].eq(1).all()


def test_a_step_that_may_be_replayed_from_a_graph_needs_no_hook(run, device):
    state, expected = twins(device)
    state["optimizer"].param_groups[0]["capturable"] = True
    with accelerator.late_copies(device):
        job = run.save(1, state, wait=False, copy=False)
        state["model"].first.data.zero_()  # Like a replay, this counts no change.
    assert_same(saved(job.result()), expected)


def test_each_save_of_a_loop_has_its_own_step(run, device):
    state, expected = build(device), {}
    for step in range(6):
        train(state)
        expected[step] = values(state)
        run.save(step, state, wait=False, copy=step % 3 == 0)
    train(state)
    assert_same({each.step: saved(each) for each in run.checkpoints()}, expected)


def test_a_fork_leaves_pending_copies_alone(run, device):
    state, expected = twins(device)
    with accelerator.late_copies(device):
        job = run.save(1, state, wait=False, copy=False)
        if not (child := os.fork()):
            try:
                run.close()
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
    assert_same(saved(job.result()), expected)
