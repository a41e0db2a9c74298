"""Background saves in real training loops."""

import signal
import subprocess
import sys
from copy import deepcopy

import libckpt
import pytest
import torch
import transformers
from libckpt import Run
from libckpt.torch import load_file, save_file
from manual import ROOT, blocks
from run_support import steps
from torch import nn

both_modes = pytest.mark.parametrize("copy", [True, False])


def assert_same(actual, expected):
    torch.testing.assert_close(dict(actual), dict(expected), rtol=0, atol=0)


def ballast():
    """Large enough to be still unread when the test goes on."""
    return nn.Embedding(1 << 12, 1 << 10)


@both_modes
def test_a_loop_saves_the_values_of_each_call(tmp_path, copy):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Embedding(64, 512, max_norm=1), nn.Linear(512, 2048), nn.BatchNorm1d(2048)
    )
    model.count = nn.Parameter(torch.zeros(1), requires_grad=False)
    optimizer = torch.optim.AdamW(model.parameters(), lr=torch.tensor(0.1))
    stray, average = nn.Linear(2, 2), {"bias": torch.zeros(2048)}
    state = {"model": model, "optimizer": optimizer, "stray": stray, "average": average}
    run, expected = Run(tmp_path), []
    for step in range(4):
        with torch.no_grad():
            for unguarded in (model.count, stray.bias, average["bias"]):
                unguarded += 1
            optimizer.param_groups[0]["lr"] *= 0.5
        model(torch.arange(64)).sin().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        now = {name: getattr(item, "state_dict", average.copy)() for name, item in state.items()}
        expected.append(deepcopy(now))
        run.save(step, state, wait=False, copy=copy)
    for checkpoint, items in zip(run.checkpoints(), expected, strict=True):
        for name, values in items.items():
            assert_same(checkpoint.load(name), values)


def test_the_fence_goes_once_it_is_passed(tmp_path):
    model = nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters())
    run = Run(tmp_path)
    run.save(1, {"model": model, "optimizer": optimizer}, wait=False, copy=False)
    assert optimizer._optimizer_step_pre_hooks
    optimizer.step()
    assert not optimizer._optimizer_step_pre_hooks


def test_the_fence_comes_before_other_hooks_and_spares_them(tmp_path):
    model = ballast()
    optimizer, before = torch.optim.SGD(model.parameters()), deepcopy(model.state_dict())

    def clear(*_):
        model.weight.data.zero_()

    optimizer.register_step_pre_hook(clear)
    with Run(tmp_path) as run:
        job = run.save(1, {"model": model, "optimizer": optimizer}, wait=False, copy=False)
        optimizer.step()
    assert list(optimizer._optimizer_step_pre_hooks.values()) == [clear]
    assert_same(job.result().load("model"), before)


def test_without_an_optimizer_buffers_are_still_copied(tmp_path):
    model = nn.Sequential(ballast(), nn.BatchNorm1d(1 << 10))
    before = deepcopy(model.state_dict())
    job = Run(tmp_path).save(1, {"model": model}, wait=False, copy=False)
    model(torch.arange(4))
    assert_same(job.result().load("model"), before)


def test_borrowed_memory_survives_being_replaced(tmp_path):
    model, extra = ballast(), {"sum": torch.ones(1 << 24)}
    before = deepcopy(model.state_dict())
    job = Run(tmp_path).save(1, {"model": model, "extra": extra}, wait=False, copy=False)
    extra["sum"].data = torch.zeros(1)
    model.half()
    assert_same(job.result().load("model"), before)
    assert job.result().load("extra")["sum"].eq(1).all()


def test_a_config_is_that_of_the_call(tmp_path):
    config = transformers.GPT2Config(vocab_size=8, n_embd=4, n_layer=1, n_head=1)
    model = transformers.GPT2LMHeadModel(config)
    job = Run(tmp_path / "out").save(1, {"model": model}, wait=False)
    model.config.n_layer = 2
    loaded = transformers.GPT2LMHeadModel.from_pretrained(job.result().export(tmp_path / "release"))
    assert_same(loaded.state_dict(), model.state_dict())


@both_modes
def test_workers_that_fork_and_exit_leave_the_save_alone(tmp_path, copy):
    run, model = Run(tmp_path), ballast()
    loader = torch.utils.data.DataLoader(
        range(4), num_workers=2, multiprocessing_context="fork", timeout=60
    )
    for step in range(3):
        run.save(step, {"model": model}, wait=False, copy=copy)
        assert sum(loader) == 6
    run.wait()
    assert steps(run) == [0, 1, 2] and libckpt.verify(tmp_path)


def test_the_preemption_recipe_saves_at_the_next_step_and_exits(tmp_path):
    *_, (_, recipe) = blocks(ROOT / "doc/guides/background.md", "python")
    program = f"""
import libckpt
state = {{"counts": {{"steps": 0}}}}
def train():
    state["counts"]["steps"] += 1
    if state["counts"]["steps"] == 107:
        print("training", flush=True)
        input()
{recipe}"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, **pipes) as process:
        assert process.stdout.readline() == "training\n"
        process.send_signal(signal.SIGTERM)
        process.communicate("\n", timeout=60)
    run = Run(tmp_path / "job")
    assert process.returncode == 0 and steps(run) == [100, 107]
    assert run.latest().load("counts") == {"steps": 107}


def test_a_compressed_file_loads_though_it_cannot_be_mapped(tmp_path):
    tensors = {"w": torch.randn(1 << 16).bfloat16()}
    save_file(tensors, tmp_path / "a.ckptz")
    assert_same(load_file(tmp_path / "a.ckptz"), tensors)


def test_an_optimizer_that_runs_no_hooks_guards_nothing(tmp_path):
    class Wrapper(torch.optim.Optimizer):
        def __init__(self, inner):
            self.state_dict, self.load_state_dict = inner.state_dict, inner.load_state_dict

    model = ballast()
    before, optimizer = deepcopy(model.state_dict()), Wrapper(torch.optim.SGD(model.parameters()))
    job = Run(tmp_path).save(1, {"model": model, "optimizer": optimizer}, wait=False, copy=False)
    model.weight.data.zero_()
    assert_same(job.result().load("model"), before)
