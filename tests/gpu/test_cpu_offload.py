"""FSDP2 with CPUOffloadPolicy: the mesh is the accelerator's, but the shards are on the host."""

import libckpt
import pytest
import simulated
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import CPUOffloadPolicy, OffloadPolicy, fully_shard
from training import Model, assert_same, train


@pytest.fixture
def mesh(device, monkeypatch):
    """Of one rank. Nothing is sent through it, so gloo will do for any device."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield DeviceMesh.from_group(dist.group.WORLD, device.type)
    dist.destroy_process_group()


def build(mesh, policy):
    model = fully_shard(Model(64).to(mesh.device_type), mesh=mesh, offload_policy=policy)
    model.seen = model.seen.cpu()  # FSDP2 leaves buffers on the device, where they would count.
    return {"model": model, "optimizer": torch.optim.AdamW([model.first, model.second], lr=0.1)}


def shards(state):
    found = {}
    for name in ("first", "second"):
        parameter = getattr(state["model"], name)
        moments = (state["optimizer"].state[parameter][key] for key in ("exp_avg", "exp_avg_sq"))
        found[name] = [each.detach().to_local() for each in (parameter, *moments)]
    return found


def peak_bytes():
    if simulated.is_installed():
        return simulated.counter("peak_bytes").value
    return torch.accelerator.max_memory_allocated()


def reset_peak_bytes():
    if simulated.is_installed():
        simulated.counter("peak_bytes").value = 0
    else:
        torch.accelerator.reset_peak_memory_stats()


@pytest.mark.parametrize("offloads", [True, False])
def test_a_fresh_optimizers_state_goes_straight_to_its_parameters(tmp_path, mesh, offloads):
    policy = CPUOffloadPolicy() if offloads else OffloadPolicy()
    original, state = build(mesh, policy), build(mesh, policy)
    train(original)
    with libckpt.Run(tmp_path, durable=False) as run:
        run.save(1, original)
        reset_peak_bytes()
        before = peak_bytes()
        run.resume(state)
    assert (peak_bytes() == before) == offloads
    places = {each.device.type for group in shards(state).values() for each in group}
    assert places == {"cpu" if offloads else mesh.device_type}
    for each in (original, state):
        train(each)
    assert_same(shards(state), shards(original))
