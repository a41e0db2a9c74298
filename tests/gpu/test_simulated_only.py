"""What only the simulated device can count or cause: waits, allocations and failures."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import accelerator
import libckpt
import pytest
import simulated
import torch
from libckpt._arrays import pinned, streams
from libckpt.torch import load_file, save_file
from training import assert_same, build, saved, train, values


@contextlib.contextmanager
def switched_on(name):
    simulated.counter(name).value = 1
    try:
        yield
    finally:
        simulated.counter(name).value = 0


def zeroed(name):
    counter = simulated.counter(name)
    counter.value = 0
    return counter


@pytest.mark.parametrize("options", [{}, {"fused": True}], ids=str)
def test_neither_the_save_nor_the_step_waits_on_the_host(tmp_path, device, options):
    state = build(device, steps=1, **options)
    with libckpt.Run(tmp_path, durable=False) as run, accelerator.late_copies(device):
        waits = zeroed("waits")
        job = run.save(1, state, wait=False, copy=False)
        train(state)
        assert waits.value == 0 and not job.done()


class Foreign(torch.optim.AdamW):
    """Another library's optimizer, which might step on any stream."""

    def step(self):
        super().step()


@pytest.mark.parametrize("kind, place", [(Foreign, "sim"), (torch.optim.AdamW, "cpu")])
def test_a_step_waits_on_the_host_if_an_event_is_not_enough(tmp_path, device, kind, place):
    state = build(device)
    state["model"].second = torch.nn.Parameter(torch.ones(64, device=place))
    state["optimizer"] = kind([state["model"].first, state["model"].second])
    train(state)
    run = libckpt.Run(tmp_path, durable=False)
    expected, ended = values(state), threading.Event()
    with accelerator.late_copies(device), pytest.MonkeyPatch.context() as patch:
        job = run.save(1, state, wait=False, copy=False)
        wait = job._handle.wait_captured
        patch.setattr(
            job._handle, "wait_captured", lambda: (simulated.hold(False), wait(), ended.set())
        )
        train(state)
        assert ended.is_set()
    assert_same(saved(job.result()), expected)


def test_a_program_that_has_captured_a_graph_lends_nothing(tmp_path, device, monkeypatch):
    graph = type("graph", (), {"default_capture_stream": torch.Stream(device)})
    monkeypatch.setattr(torch.sim, "graph", graph, raising=False)
    state = build(device, kind=torch.optim.SGD)
    expected, run = values(state), libckpt.Run(tmp_path, durable=False)
    with accelerator.late_copies(device):
        job = run.save(1, state, wait=False, copy=False)
        state["model"].first.data.zero_()
    assert_same(saved(job.result()), expected)


def test_all_bytes_go_through_pinned_memory_that_is_pinned_once(tmp_path, device):
    tensors = {"x": torch.ones(4 << 20, device=device)}
    with libckpt.Run(tmp_path / "run", durable=False) as run:
        for step in range(2):
            pinnings, queued = zeroed("pinnings"), zeroed("queued_bytes")
            run.save(step, {"model": tensors}, wait=False).result()
            save_file(tensors, tmp_path / "f", durable=False)
            load_file(tmp_path / "f", device)
    assert (pinnings.value, queued.value) == (0, 3 * tensors["x"].nbytes)
    assert not pinned.pool._lent


def test_files_of_any_sizes_share_one_pinned_block(tmp_path, device, monkeypatch):
    monkeypatch.setattr(pinned.pool, "_spare", {})
    large, small = ({"x": torch.ones(count << 20, device=device)} for count in (8, 2))
    save_file(large, tmp_path / "f", durable=False)
    pinnings = zeroed("pinnings")
    for tensors in small, large, small:
        save_file(tensors, tmp_path / "f", durable=False)
    assert pinnings.value == 0


def test_without_pinned_memory_copies_block_and_are_right(tmp_path, device, monkeypatch, caplog):
    state = build(device, 1100, steps=1)
    expected, _ = values(state), streams.side_stream(device)
    monkeypatch.setattr(pinned.pool, "_spare", {})
    with switched_on("refuses_pinning"), libckpt.Run(tmp_path, durable=False) as run:
        run.save(1, state)
        run.save(2, state, wait=False, copy=False)
        train(state)
        assert_same([saved(each) for each in run.checkpoints()], [expected] * 2)
    (message,) = (each for each in caplog.messages if "cannot be pinned" in each)
    assert "out of pinned memory" in message


def test_an_older_torch_makes_blocking_copies(tmp_path, device, monkeypatch):
    state, queued = build(device, 1100, steps=1), zeroed("queued_bytes")
    expected = values(state)
    with monkeypatch.context() as patch:
        patch.delattr(torch.accelerator, "device_index")
        patch.setattr(libckpt._arrays.torch, "side_stream", streams.side_stream.__wrapped__)
        job = libckpt.Run(tmp_path, durable=False).save(1, state, wait=False, copy=False)
    train(state)
    assert_same(saved(job.result()), expected)
    assert queued.value == 0


@pytest.mark.parametrize("options", [{}, {"wait": False}, {"wait": False, "copy": False}], ids=str)
def test_a_failed_copy_fails_the_save(tmp_path, device, options):
    state, run = build(device, 1100, steps=1), libckpt.Run(tmp_path, durable=False)
    with switched_on("fails"), pytest.raises(OSError, match="sim:1 .* fallen off the bus"):
        run.save(1, state, **options)
        run.wait()
    assert not run.checkpoints()


@pytest.mark.parametrize("options", [{}, {"wait": False}, {"wait": False, "copy": False}], ids=str)
def test_ctrl_c_leaves_no_copy_pending(tmp_path, device, options, monkeypatch):
    state, run = build(device, 1100, steps=1), libckpt.Run(tmp_path, durable=False)
    enqueue, hosts = streams._enqueue_out, []

    def interrupted(part, host):
        enqueue(part, host)
        hosts.append(host)
        os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(streams, "_enqueue_out", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run.save(1, state, **options)
    hosts[0].fill_(7)
    accelerator.synchronize()
    assert hosts[0].eq(7).all() and not run.checkpoints()


@pytest.mark.parametrize("steps", [0, 1])
def test_a_resume_takes_device_memory_for_one_state(tmp_path, device, steps):
    run, state = libckpt.Run(tmp_path, durable=False), build(device, 512, steps=2)
    run.save(1, state)
    train(state)
    damaged = run.save(2, state).path / "model.safetensors"
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"?")
    state = build(device, 512, steps=steps)
    before, peak = simulated.counter("bytes").value, zeroed("peak_bytes")
    assert run.resume(state).step == 1
    assert peak.value - before < (2.1 if steps == 0 else 1.1) * state["model"].first.nbytes


def test_python_waits_at_its_exit_for_pending_copies(tmp_path):
    program = """
import atexit, sys, libckpt, simulated, torch
simulated.install()
run, tensor = libckpt.Run(sys.argv[1], durable=False), torch.ones(2, device="sim")
atexit.register(run.save, 2, {"model": {"x": tensor + 1}}, wait=False, copy=False)
run.save(1, {"model": {"x": tensor}}, wait=False, copy=False)
"""
    command = [sys.executable, "-c", program, tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
    checkpoints = libckpt.Run(tmp_path).checkpoints()
    assert [each.load("model")["x"].tolist() for each in checkpoints] == [[1, 1], [2, 2]]
