"""Resuming an optimizer and the generators of an accelerator."""

import accelerator
import libckpt
import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, DTensor, Shard
from training import assert_same, build, train, values


@pytest.fixture
def run(tmp_path):
    return libckpt.Run(tmp_path, durable=False)


def damage(checkpoint, item):
    file = checkpoint.path / f"{item}.safetensors"
    data = bytearray(file.read_bytes())
    data[-1] ^= 1
    file.write_bytes(data)


@pytest.fixture
def host_bytes(monkeypatch):
    """The size of each tensor that a resume has held in host memory."""
    sizes, memory = [], libckpt._native.Dict.memory
    monkeypatch.setattr(
        libckpt._native.Dict,
        "memory",
        lambda self, address, size: sizes.append(size) or memory(self, address, size),
    )
    return sizes


@pytest.mark.parametrize("options", [{}, {"fused": True}], ids=str)
def test_a_fresh_optimizer_is_filled_on_the_device(run, device, options, host_bytes):
    state, fresh = build(device, 1100, steps=2, **options), build(device, 1100, **options)
    run.save(1, state)
    run.resume(fresh)
    assert host_bytes == [4, 4]  # The counts of steps.
    train(state)
    train(fresh)
    assert_same(values(fresh), values(state))


def test_state_follows_its_parameter_to_another_place_and_device(run, host_bytes):
    def built(order):
        model = torch.nn.ParameterList(
            torch.full([5], index + 1.0).to(accelerator.devices()[index]) for index in (0, -1)
        )
        return {"model": model, "optimizer": torch.optim.Adam([model[each] for each in order])}

    state, fresh = built([0, 1]), built([1, 0])
    for index, each in enumerate(state["model"]):
        each.grad = torch.full_like(each, index + 1)
    state["optimizer"].step()
    run.save(1, state)
    run.resume(fresh)
    assert host_bytes == [4, 4]
    for ours, theirs in zip(fresh["model"], state["model"], strict=True):
        moment = fresh["optimizer"].state[ours]["exp_avg"]
        assert moment.device == ours.device
        assert_same(moment.cpu(), state["optimizer"].state[theirs]["exp_avg"].cpu())


@pytest.mark.parametrize("older_steps", [0, 1])
@pytest.mark.parametrize("item", ["model", "optimizer"])
def test_a_resume_falls_back_past_damage(run, device, item, older_steps):
    state, fresh = build(device, steps=older_steps), build(device)
    expected = values(state)
    run.save(1, state)
    train(state)
    damage(run.save(2, state), item)
    assert run.resume(fresh).step == 1
    assert_same(values(fresh), expected)


@pytest.mark.parametrize("steps", [0, 1])
def test_a_failed_resume_leaves_the_optimizer_as_it_was(run, device, steps):
    damage(run.save(1, build(device, steps=2)), "optimizer")
    state = build(device, steps=steps)
    before = values(state)
    with pytest.raises(libckpt.Error, match="damaged"):
        run.resume(state)
    assert_same(values(state), before)


def test_an_optimizer_with_state_gets_new_tensors(run, device):
    state = build(device, steps=1)
    expected = values(state)
    run.save(1, state)
    train(state)
    held = state["optimizer"].state[state["model"].first]["exp_avg"]
    before = held.cpu()
    run.resume(state)
    assert_same(values(state), expected)
    assert_same(held.cpu(), before)


def test_state_that_was_stored_once_for_two_keys_reaches_both(tmp_path, device):
    run, state = libckpt.Run(tmp_path, dedupe=True, durable=False), build(device, steps=1)
    own = state["optimizer"].state[state["model"].first]
    own["exp_avg_sq"] = own["exp_avg"]
    expected = values(state)
    run.save(1, state)
    for resumed in (build(device), build(device, steps=1)):
        run.resume(resumed)
        assert_same(values(resumed), expected)


def test_an_optimizer_that_refuses_the_state_gets_its_own_back(run, device):
    class Refusing(torch.optim.AdamW):
        def __setstate__(self, state):
            raise ValueError("no")

    state = build(device, kind=Refusing, steps=1)
    run.save(1, state)
    train(state)
    before = values(state)["optimizer"]
    with pytest.raises(ValueError, match="refuses"):
        run.resume(state)
    assert_same(values(state)["optimizer"], before)


def test_state_that_is_no_tensor_or_is_more_exact_comes_back_so(run, device):
    def built():
        model = torch.nn.Linear(2, 2, bias=False).bfloat16().to(device)
        return {"model": model, "optimizer": torch.optim.SGD(model.parameters())}

    state, fresh, exact = built(), built(), torch.randn(2, 2)
    own = {"history": list(range(100)), "exact": exact.to(device)}
    state["optimizer"].state[state["model"].weight] = own
    run.save(1, state)
    run.resume(fresh)
    loaded = fresh["optimizer"].state[fresh["model"].weight]
    assert loaded["history"] == own["history"] and loaded["exact"].device == device
    assert_same(loaded["exact"].cpu(), exact)


def test_the_blocks_of_dtensors_are_borrowed_and_resumed(run, device, host_bytes):
    def built(mesh, value):
        local = torch.full([6, 4], value).to(device)
        model = torch.nn.ParameterList([DTensor.from_local(local, mesh, [Shard(0)])])
        return {"model": model, "optimizer": torch.optim.Adam(model.parameters())}

    def step(state):
        (parameter,) = state["model"]
        parameter.grad = parameter.detach().clone()
        state["optimizer"].step()
        return state["optimizer"].state[parameter]["exp_avg"].to_local()

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        with torch.accelerator.device_index(device.index):
            mesh = DeviceMesh.from_group(dist.group.WORLD, device.type)
            state, fresh = built(mesh, 1.0), built(mesh, 0.0)
            step(state)
            with accelerator.late_copies(device):
                run.save(1, state, wait=False, copy=False)
                expected = step(state)
            run.resume(fresh)
            assert host_bytes == [4]
            assert_same(step(fresh).cpu(), expected.cpu())
    finally:
        dist.destroy_process_group()


def test_the_generators_of_every_device_are_resumed(run, device):
    def states():
        module = torch.get_device_module(device)
        return [module.get_rng_state(each).tolist() for each in accelerator.devices()]

    torch.zeros(1, device=device)
    torch.manual_seed(5)
    expected = states()
    assert "cuda" in run.save(1, {"rng": libckpt.rng}).load("rng")["torch"]
    torch.manual_seed(9)
    assert states() != expected
    run.resume({"rng": libckpt.rng})
    assert states() == expected
