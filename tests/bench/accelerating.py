"""The gpu part: saves and loads of an accelerator's tensors, beside the rate of its own copies.

Run as a program with --simulated, it tries the part on the simulated device, whose times mean
nothing.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import libckpt
import stalling
import torch
from contestants import Cost, InProcess, Libckpt, Safetensors, TorchSave, cache, timed
from racing import Turn, race
from results import Results, best
from stalling import ASYNC_SAVE, BORROWING, COPYING
from workloads import Tensors, gpt2

TO_HOST, STALL = "gpu: copy to the host", "gpu: stall of a background save"
SAVE, LOAD = "gpu: durable save", "gpu: warm load"
LIBCKPT, SAFETENSORS, TORCH_SAVE = "libckpt, Python", "safetensors", "torch.save"
PINNED = "one copy into pinned memory"

SPEED_TARGETS = [
    (TO_HOST, COPYING, PINNED, 0.8),
    *((job, LIBCKPT, peer, 1.0) for job in (SAVE, LOAD) for peer in (SAFETENSORS, TORCH_SAVE)),
    (STALL, COPYING, ASYNC_SAVE, 1.0),
    (STALL, BORROWING, ASYNC_SAVE, 1.0),
]
STALL_TARGET_SECONDS = 0.010


def until_idle(job: Callable[..., object], *arguments: object) -> Cost:
    """The time of `job`, and of all that it leaves for the device to do."""
    torch.accelerator.synchronize()
    return timed(lambda: (job(*arguments), torch.accelerator.synchronize()))


@dataclass
class PinnedCopy:
    source: torch.Tensor
    target: torch.Tensor

    def take_turn(self, _folder: Path) -> dict[str, Cost]:
        return {TO_HOST: until_idle(self.target.copy_, self.source, True)}


def file_turn(contestant: InProcess, expected: Tensors, folder: Path) -> dict[str, Cost]:
    save = until_idle(contestant.write, folder)
    for tensor in contestant.tensors.values():
        tensor.zero_()
    cache(folder)
    load = until_idle(contestant.read, folder)
    for name, tensor in contestant.tensors.items():
        if not torch.equal(tensor.cpu(), expected[name]):
            raise RuntimeError(f"{type(contestant).__name__} did not load what it saved as {name}")
    return {SAVE: save, LOAD: load}


def stall_turn(turn: Turn, jobs: list[str], folder: Path) -> dict[str, Cost]:
    torch.accelerator.synchronize()
    return dict.fromkeys(jobs, turn(folder)[stalling.STALL])


def tensors_of(state: dict) -> Tensors:
    moments = {
        f"{key}.{number}": tensor
        for number, own in state["optimizer"].state_dict()["state"].items()
        for key, tensor in own.items()
        if key != "step"
    }
    return {**state["model"].state_dict(), **moments}


def measure(arguments: argparse.Namespace, scratch: Path) -> Results:
    if not torch.accelerator.is_available():
        sys.exit(f"gpu: torch {torch.__version__} finds no accelerator here")
    device = torch.accelerator.current_accelerator()
    weights = {name: tensor.to(device) for name, tensor in gpt2(arguments.shrink).items()}
    state = stalling.trainer_state(weights)
    tensors = tensors_of(state)
    expected = {name: tensor.cpu() for name, tensor in tensors.items()}
    size = sum(tensor.nbytes for tensor in tensors.values())

    source = torch.empty(size, dtype=torch.uint8, device=device)
    pinned = torch.empty(size, dtype=torch.uint8, pin_memory=True)
    turns: dict[str, Turn] = {PINNED: PinnedCopy(source, pinned).take_turn}
    for name, kind in ((LIBCKPT, Libckpt), (SAFETENSORS, Safetensors), (TORCH_SAVE, TorchSave)):
        turns[name] = partial(file_turn, kind(tensors), expected)
    turns[ASYNC_SAVE] = partial(stall_turn, partial(stalling.async_save_turn, state), [STALL])
    for name, jobs in ((COPYING, [STALL, TO_HOST]), (BORROWING, [STALL])):
        run = libckpt.Run(scratch / name, keep_last=1)
        saver = stalling.Background(run, state, copy=name == COPYING)
        turns[name] = partial(stall_turn, saver.take_turn, jobs)
    results = race(turns, scratch / "turn", arguments.rounds)

    rates = (
        f"{name}: {size / best(each) / 1e9:.1f} GB/s" for name, each in results[TO_HOST].items()
    )
    stall = best(results[STALL][BORROWING])
    print(f"gpu: {len(tensors)} tensors, {size / 1e9:.2f} GB on {device}; {'; '.join(rates)}")
    print(
        f"gpu: copy=False stalls for {stall * 1e3:.1f} ms, which "
        f"{'meets' if stall < STALL_TARGET_SECONDS else 'misses'} the target of "
        f"{STALL_TARGET_SECONDS * 1e3:.0f} ms"
    )
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulated", action="store_true")
    parser.add_argument("--shrink", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=6)
    arguments = parser.parse_args()
    if arguments.simulated:
        sys.path.append(str(Path(__file__).parents[1] / "gpu"))
        import simulated

        simulated.install()
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        for job, by_contestant in measure(arguments, Path(scratch)).items():
            for name, costs in by_contestant.items():
                print(f"{job}, {name}: {best(costs):.4f} s")


if __name__ == "__main__":
    main()
