"""Whole loops as people run them on CUDA, which the simulated device has no kernels for."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import accelerator
import libckpt
import pytest
import torch
from torch import nn
from training import assert_same, saved, values

WIDTH = 1024
WAYS = [{}, {"wait": False}, {"wait": False, "copy": False}]


def network(device, seed):
    torch.manual_seed(seed)
    layers = nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH), nn.Dropout(), nn.Linear(WIDTH, WIDTH)
    return nn.Sequential(*layers).to(device)


def mixed_precision(device, seed):
    model = network(device, seed)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    return {
        "model": model,
        "optimizer": optimizer,
        "scheduler": torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9),
        "scaler": torch.amp.GradScaler(init_scale=4, growth_interval=2),
        "rng": libckpt.rng,
    }


def train_scaled(state, device):
    accelerator.delay(device, 10)
    with torch.autocast("cuda", torch.float16):
        loss = state["model"](torch.randn(32, WIDTH, device=device)).square().mean()
    state["scaler"].scale(loss).backward()
    state["scaler"].step(state["optimizer"])
    state["scaler"].update()
    state["scheduler"].step()
    state["optimizer"].zero_grad()


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize("options", [{}, {"compress": True}, {"incremental": True}], ids=str)
def test_mixed_precision_resumes_bit_for_bit(tmp_path, device, way, options):
    state = mixed_precision(device, seed=1)
    with libckpt.Run(tmp_path, durable=False, **options) as run:
        for step in range(1, 7):
            train_scaled(state, device)
            if step <= 3:
                run.save(step, state, **way)

    resumed = mixed_precision(device, seed=2)
    assert libckpt.Run(tmp_path).resume(resumed).step == 3
    for _ in range(3):
        train_scaled(resumed, device)
    assert_same(values(resumed), values(state))
    assert resumed["scaler"].get_scale() == state["scaler"].get_scale() > 4


def replay_between_saves(folder):
    device = torch.device("cuda")
    model, inputs = network(device, seed=1), torch.randn(32, WIDTH, device=device)
    state = {"model": model, "optimizer": torch.optim.AdamW(model.parameters(), capturable=True)}

    def step():
        state["optimizer"].zero_grad()
        model(inputs).square().mean().backward()
        state["optimizer"].step()

    with accelerator.new_stream(device):  # As torch asks of the steps before a capture.
        step()
    accelerator.synchronize()
    with libckpt.Run(folder, durable=False) as run:
        expected, graph = {0: values(state)}, torch.cuda.CUDAGraph()
        run.save(0, state, wait=False, copy=False)  # The capture must survive it.
        with torch.cuda.graph(graph):
            step()
        for number, way in enumerate(WAYS, 1):
            graph.replay()
            expected[number] = values(state)
            with accelerator.late_copies(device):
                run.save(number, state, **way)
                graph.replay()
        assert_same({each.step: saved(each) for each in run.checkpoints()}, expected)


def test_steps_that_are_replayed_from_a_graph_tear_no_save(tmp_path):
    """In a process of its own, since nothing is borrowed once a graph has been captured."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(replay_between_saves, tmp_path).result()
