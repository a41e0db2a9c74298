"""Saves and loads see the work before them, and have ended when they return."""

import threading

import accelerator
import libckpt
import pytest
import safetensors.torch
import torch
from libckpt.torch import load_file, save_file
from training import assert_same

# More bytes than the buffers of one save or load hold, so that each of them is used again.
MANY = 15 << 20


def late(values, device):
    """A tensor that has `values` only once the device has done its work."""
    source = values.to(device)
    tensor = torch.zeros_like(source)
    accelerator.synchronize()
    accelerator.delay(device)
    return tensor.copy_(source)


def test_a_save_comes_after_the_work_that_made_its_tensors(tmp_path, device):
    values = torch.arange(MANY, dtype=torch.int32)
    save_file({"x": late(values, device)}, tmp_path / "f", durable=False)
    assert torch.equal(safetensors.torch.load_file(tmp_path / "f")["x"], values)


def test_a_save_follows_the_stream_that_is_current_at_each_call(tmp_path, device):
    for step in range(2):
        values = torch.full([3 << 20], step + 1.0)
        with accelerator.new_stream(device):
            before = torch.accelerator.current_stream(device)
            save_file({"x": late(values, device)}, tmp_path / "f", durable=False)
            assert torch.accelerator.current_stream(device) == before
        assert torch.equal(load_file(tmp_path / "f")["x"], values)


def test_each_device_is_followed_and_the_current_one_stays(tmp_path):
    values = {str(each): torch.randn(2 << 20) for each in accelerator.devices()}
    tensors = {name: late(each, torch.device(name)) for name, each in values.items()}
    save_file(tensors, tmp_path / "f", durable=False)
    assert torch.accelerator.current_device_index() == 0
    assert_same(load_file(tmp_path / "f"), values)


def test_a_load_comes_after_earlier_work_and_before_later(tmp_path, device):
    values = torch.arange(MANY, dtype=torch.int32)
    run = libckpt.Run(tmp_path, durable=False)
    run.save(1, {"model": {"x": values}})
    target = late(torch.ones_like(values), device)
    run.resume({"model": {"x": target}})
    with accelerator.new_stream(device):
        assert torch.equal(target.cpu(), values)


def test_files_load_onto_the_device(tmp_path, device):
    values = {"large": torch.randn(3 << 20), "small": torch.randn(5, 3), "scalar": torch.tensor(2)}
    save_file(values, tmp_path / "f", durable=False)
    with libckpt.safe_open(tmp_path / "f", "pt", device=device) as file:
        one_by_one = {name: file.get_tensor(name) for name in values}
        assert torch.equal(file.get_slice("small")[1:3].cpu(), values["small"][1:3])
    for loaded in (load_file(tmp_path / "f", device), one_by_one):
        assert {each.device for each in loaded.values()} == {device}
        assert_same({name: each.cpu() for name, each in loaded.items()}, values)


def odd_tensors(device, seed):
    torch.manual_seed(seed)
    base = torch.randn(1100, 1300).to(device)
    pairs = torch.randn(2, 700, 900, dtype=torch.complex64).to(device)
    with torch.inference_mode():
        inference = torch.randn(1 << 20).to(device)
    return {
        "transposed": base.t(),
        "strided": torch.randn(900, 3, 700).to(device)[:, 1],
        "conjugate": pairs[0].conj(),
        "negative": pairs[1].conj().imag,
        "fp8": torch.randn(7, 5).to(torch.float8_e4m3fn).view(torch.uint8).to(device).t(),
        "bool": (torch.randn(13) > 0).to(device),
        "bf16": torch.randn(3).bfloat16().to(device),
        "scalar": torch.randn([]).to(device),
        "empty": torch.empty(0, 3, device=device),
        "inference": inference,
    }


def as_bytes(tensors):
    def of(tensor):
        tensor = tensor.view(torch.uint8) if tensor.itemsize == 1 else tensor
        return tensor.resolve_conj().resolve_neg().cpu().contiguous().numpy(force=True).tobytes()

    return {name: of(each.float() if name == "bf16" else each) for name, each in tensors.items()}


@pytest.mark.parametrize("wait", [True, False])
def test_any_layout_and_dtype_goes_there_and_back(tmp_path, device, wait):
    tensors, targets = odd_tensors(device, 1), odd_tensors(device, 2)
    for each in (tensors, targets):
        each["fp8"] = each["fp8"].view(torch.float8_e4m3fn)
        each["tied"] = each["transposed"]
    with libckpt.Run(tmp_path, durable=False, dedupe=True) as run:
        run.save(1, {"model": tensors}, wait=wait)
        found = run.resume({"model": targets})
        assert as_bytes(found.load("model")) == as_bytes(tensors) == as_bytes(targets)


def test_targets_that_overlap_are_refused_if_their_values_differ(tmp_path, device):
    run, memory = libckpt.Run(tmp_path, durable=False), torch.zeros(3 << 20, device=device)
    run.save(1, {"model": {"a": torch.ones(2 << 20), "b": torch.zeros(2 << 20)}})
    with pytest.raises(libckpt.Error, match="overlaps it in memory"):
        run.resume({"model": {"a": memory[: 2 << 20], "b": memory[1 << 20 :]}})


def test_threads_share_the_device(tmp_path, device):
    def save(number):
        tensor = torch.empty(3 << 20, device=device).fill_(number)
        save_file({"x": tensor}, tmp_path / str(number), durable=False)

    threads = [threading.Thread(target=save, args=[number]) for number in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for number in range(3):
        assert load_file(tmp_path / str(number))["x"].eq(number).all()
