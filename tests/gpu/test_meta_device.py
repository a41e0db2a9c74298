"""A model on meta gets its memory on the accelerator, once."""

import libckpt
import pytest
import torch
from test_cpu_offload import peak_bytes, reset_peak_bytes


def tied():
    model = torch.nn.Sequential(*(torch.nn.Linear(128, 128, bias=False) for _ in range(8)))
    model[2].weight = model[0].weight
    return model


@pytest.mark.parametrize("way", ["resume", "restore", "fallback"])
def test_each_tensor_is_allocated_once_on_the_chosen_device(tmp_path, device, way):
    saved = libckpt.Run(tmp_path / "resume", durable=False).save(1, {"model": (original := tied())})
    with torch.device("meta"):
        model = tied()
    reset_peak_bytes()
    torch.zeros(1, device=device)  # The peak is now what is allocated.
    before = peak_bytes()
    if way == "restore":
        libckpt.restore(model, saved, device=device)
    else:
        libckpt.Run(tmp_path / way).resume({"model": model}, fallback=saved, device=device)
    in_transit = original[0].weight.nbytes  # Some devices need a piece of their own to copy from.
    assert peak_bytes() - before <= sum(each.nbytes for each in original.parameters()) + in_transit
    assert model[2].weight is model[0].weight and model[1].weight.device.type == device.type
    assert all(map(torch.equal, (each.cpu() for each in model.parameters()), original.parameters()))
