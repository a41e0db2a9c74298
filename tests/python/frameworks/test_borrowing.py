"""What becomes of a save with copy=False when its tensors change before they are read."""

import contextlib
import subprocess
import sys
import threading

import jax.numpy as jnp
import libckpt
import numpy as np
import paddle
import pytest
import torch
from libckpt import Run
from libckpt._run.borrowing import BorrowPlan
from ranks import launch
from run_support import steps
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


@contextlib.contextmanager
def still_reading():
    """A save that starts in the block has not captured its state before the block ends."""
    ended, find_change = threading.Event(), BorrowPlan.find_change
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BorrowPlan, "find_change", lambda plan: ended.wait() and find_change(plan))
        try:
            yield
        finally:
            ended.set()


def borrow(run, step, state):
    return run.save(step, state, wait=False, copy=False)


def train(model, optimizer):
    model(torch.randn(4, 2)).square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()


class Wrapper:
    def __init__(self, inner):
        self.state_dict, self.load_state_dict = inner.state_dict, inner.load_state_dict


@pytest.mark.parametrize("options", [{}, {"foreach": True}], ids=str)
def test_a_step_that_no_hook_holds_back_fails_the_save_and_displaces_nothing(tmp_path, options):
    model = nn.Linear(2, 2)
    optimizer = torch.optim.AdamW(model.parameters(), **options)
    run, state = Run(tmp_path, keep_last=1), {"model": model, "optimizer": Wrapper(optimizer)}
    train(model, optimizer)
    run.save(1, state)
    with still_reading():
        job = borrow(run, 2, state)
        train(model, optimizer)
    with pytest.raises(libckpt.Error, match="step 2 failed: .* was changed in place"):
        job.result()
    assert steps(run) == [1]


def test_a_fused_step_of_any_optimizer_waits_since_torch_does_not_count_it(tmp_path, monkeypatch):
    model, waiting = nn.Linear(2, 2), threading.Event()
    other = torch.optim.SGD(model.parameters(), 0.1, fused=True)
    find_change, wait = BorrowPlan.find_change, libckpt._native.Job.wait_captured
    monkeypatch.setattr(BorrowPlan, "find_change", lambda it: waiting.wait() and find_change(it))
    monkeypatch.setattr(libckpt._native.Job, "wait_captured", lambda it: waiting.set() or wait(it))
    before = model.weight.detach().clone()
    with Run(tmp_path) as run:
        borrow(run, 1, {"model": model, "optimizer": torch.optim.SGD(model.parameters())})
        train(model, other)
        assert waiting.is_set()
        run.resume({"model": model})
    assert model.weight.equal(before)
    assert not sys.modules["torch.optim.optimizer"]._global_optimizer_pre_hooks


def test_an_update_beside_the_optimizer_fails_the_save(tmp_path):
    model, run = nn.Linear(2, 3), Run(tmp_path)
    with still_reading(), torch.no_grad():
        borrow(run, 1, {"model": model, "optimizer": torch.optim.SGD(model.parameters())})
        model.weight.clamp_(-0.1, 0.1)
    with pytest.raises(libckpt.Error, match=r"a \[3, 2\] tensor of state\[.model.\]"):
        run.wait()
    assert steps(run) == []


def test_paddle_counts_changes_too(tmp_path):
    total = paddle.zeros([2])
    with still_reading():
        job = borrow(Run(tmp_path), 1, {"sums": {"total": total}})
        total.add_(paddle.ones([2]))
    with pytest.raises(libckpt.Error, match="changed in place"):
        job.result()


def change_on_rank_one(folder):
    model = fully_shard(nn.Linear(2, 2), mesh=init_device_mesh("cpu", [2]))
    optimizer = torch.optim.SGD(model.parameters())
    with Run(folder) as run:
        state = {"model": model, "optimizer": optimizer}
        with still_reading():
            borrow(run, 1, state)
            model(torch.ones(2)).sum().backward()
        optimizer.step()
        with still_reading(), torch.no_grad():
            borrow(run, 2, state)
            if run.rank == 1:
                model.weight.mul_(2)
        with pytest.raises(libckpt.Error, match="rank 1: .* changed in place"):
            run.wait()
        return steps(run)


def test_a_change_to_one_ranks_shard_fails_the_save_on_all(tmp_path):
    assert launch(2, change_on_rank_one, tmp_path) == [[1], [1]]


def test_what_nothing_guards_warns_once(tmp_path, caplog):
    with Run(tmp_path) as run:
        for step in range(4):
            borrow(run, step, {"sums": {"total": np.full(2, step)}})
    (message,) = caplog.messages
    assert "nothing waits" in message and "sums" in message and "wait_captured()" in message
    assert "not an object that holds one" in message


def test_ordinary_use_neither_fails_nor_warns(tmp_path, caplog):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    optimizer = torch.optim.AdamW(model.parameters())
    with Run(tmp_path) as run:
        for step in range(3):
            with still_reading():
                borrow(run, step, {"model": model, "optimizer": optimizer})
                model(torch.randn(4, 2)).sum().backward()
            train(model, optimizer)
        for step in range(3, 6):
            borrow(run, step, {"model": model, "optimizer": Wrapper(optimizer)}).wait_captured()
            train(model, optimizer)
        for step in range(6, 9):
            borrow(run, step, {"model": {"w": jnp.full(2, step)}})
        with torch.inference_mode():
            borrow(run, 9, {"model": {"w": torch.ones(2)}})
        assert steps(run) == list(range(10))
    assert not caplog.messages


def test_a_save_that_starts_as_python_exits_is_finished(tmp_path):
    program = """
import atexit, libckpt, numpy
run, state = libckpt.Run("run"), {"model": {"w": numpy.zeros(1 << 23)}}
atexit.register(run.save, 2, state, wait=False, copy=False)
run.save(1, state, wait=False)
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, timeout=120)
    assert steps(Run(tmp_path / "run")) == [1, 2]
