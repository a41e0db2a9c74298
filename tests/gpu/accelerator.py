"""Ways to make a missing wait show, on a real accelerator as on the simulated one."""

import contextlib

import simulated
import torch
from libckpt._arrays.streams import side_stream


def devices():
    kind = torch.accelerator.current_accelerator().type
    return [torch.device(kind, index) for index in range(torch.accelerator.device_count())]


def synchronize():
    for each in devices():
        torch.accelerator.synchronize(each)


def delay(device, rounds=200):
    """Keeps the current stream busy for a while. The simulated device is late anyway."""
    if not simulated.is_installed():
        matrix = torch.zeros(4096, 4096, device=device)
        for _ in range(rounds):
            matrix @ matrix


@contextlib.contextmanager
def new_stream(device):
    """The block's work is on a stream of its own, which starts after what came before."""
    stream = torch.Stream(device)
    stream.wait_stream(torch.accelerator.current_stream(device))
    with stream:
        yield


@contextlib.contextmanager
def late_copies(device):
    """What a background save enqueues in the block is still pending at its end."""
    if simulated.is_installed():
        simulated.hold(True)
    elif stream := side_stream(device):
        stream.run(delay, device, 1000)
    try:
        yield
    finally:
        if simulated.is_installed():
            simulated.hold(False)
