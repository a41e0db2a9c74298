"""The storage for torch.distributed.checkpoint, between real processes."""

import os
import signal

import libckpt
import pytest
import safetensors.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from libckpt.dcp import StorageReader, StorageWriter
from ranks import KILLED, launch
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

GRID = torch.arange(35.0).reshape(5, 7)


class Training:
    """Its rows do not divide among the ranks, and the last layer has too few for them all."""

    def __init__(self, seed, steps=0):
        torch.manual_seed(seed)
        layers = torch.nn.Linear(3, 7), torch.nn.BatchNorm1d(7), torch.nn.Linear(7, 1)
        self.model = torch.nn.Sequential(*layers)
        fully_shard(self.model, mesh=world_mesh())
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.01 * seed)
        for _ in range(steps):
            self.step()

    def step(self):
        inputs = torch.randn(4, 3, generator=torch.Generator().manual_seed(0))
        self.model(inputs).square().mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def state(self):
        model, optimizer = get_state_dict(self.model, self.optimizer)
        return {"model": model, "optimizer": optimizer}

    def load(self, *source):
        state = self.state()
        dcp.load(state, storage_reader=StorageReader(*source))
        parts = {"model_state_dict": state["model"], "optim_state_dict": state["optimizer"]}
        set_state_dict(self.model, self.optimizer, **parts)
        return self


def world_mesh():
    return init_device_mesh("cpu", (dist.get_world_size(),))


def whole(value):
    """The same with lists for tensors, so that == compares every number."""
    if isinstance(value, dict):
        return {key: whole(child) for key, child in value.items()}
    if isinstance(value, DTensor):
        value = value.full_tensor()
    return value.tolist() if isinstance(value, torch.Tensor) else value


def failure_of(call, *arguments, **keywords):
    with pytest.raises(dcp.CheckpointException) as caught:
        call(*arguments, **keywords)
    return "\n".join(str(error) for error, _ in caught.value.failures.values())


def save_three_ways(folder):
    training, run = Training(1, steps=2), libckpt.Run(folder, keep_last=3)
    for step in (0, 1):
        dcp.save(training.state(), storage_writer=StorageWriter(run, step, {"loss": 0.5}))
    run.save(2, {"model": training.model, "rng": libckpt.rng})
    saved = whole(training.state())
    writer, group = StorageWriter(run, 3), dist.new_group()
    future = dcp.async_save(training.state(), storage_writer=writer, process_group=group)
    training.step()
    future.result()
    resumed = Training(2).load(run)
    resumed.step()
    assert whole(resumed.state()) == whole(training.state()) != saved
    return saved


@pytest.fixture(scope="module")
def saved_by_two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, launch(2, save_three_ways, folder)[0]


def load_three_ways(folder):
    run, model = libckpt.Run(folder), {"model": Training(2).state()["model"]}
    dcp.load(model, storage_reader=StorageReader(run, 2))
    return [whole(Training(2).load(run, step).state()) for step in (1, 3)], whole(model["model"])


@pytest.mark.parametrize("ranks", [3, 1])
def test_fsdp_saved_by_two_ranks_loads_on_any_number(saved_by_two, ranks):
    folder, saved = saved_by_two
    assert launch(ranks, load_three_ways, folder) == [([saved] * 2, saved["model"])] * ranks


def test_one_process_verifies_and_exports_what_the_ranks_saved(saved_by_two, tmp_path):
    folder, saved = saved_by_two
    run = libckpt.Run(folder)
    assert [(each.step, each.ranks) for each in run.checkpoints()] == [(1, 2), (2, 2), (3, 2)]
    assert run.checkpoints()[0].metrics == {"loss": 0.5}
    libckpt.verify(folder)
    exported = safetensors.torch.load_file(run.export(tmp_path, 1) / "model.safetensors")
    assert whole(exported) == saved["model"]


def stage(rank):
    """What one stage of a pipeline has, and no other."""
    own = {"weight": GRID + rank, "count": torch.tensor(rank), "pair": (rank, GRID[rank])}
    return {f"stage{rank}": own, "model": {f"bias{rank}": GRID[rank]}, f"position{rank}": rank}


def save_odd_layouts(folder):
    run, mesh = libckpt.Run(folder), init_device_mesh("cpu", (2, 2))
    layouts = {"grid": [Shard(0), Shard(1)], "hybrid": [Replicate(), Shard(1)]}
    shared = {name: distribute_tensor(GRID, mesh, layout) for name, layout in layouts.items()}
    dcp.save(stage(dist.get_rank()) | {"shared": shared}, storage_writer=StorageWriter(run, 1))
    blank = torch.zeros(5, 7, dtype=torch.float64)
    state = {
        "shared": {name: distribute_tensor(blank, world_mesh(), [Shard(1)]) for name in shared}
    }
    dcp.load(state, storage_reader=StorageReader(run))
    return whole(state["shared"])


def test_ranks_may_have_different_keys_and_any_mesh(tmp_path):
    loaded = launch(4, save_odd_layouts, tmp_path)
    assert loaded == [{"grid": GRID.tolist(), "hybrid": GRID.tolist()}] * 4
    saved = libckpt.Run(tmp_path).latest()
    assert saved.load("dcp") == {f"position{rank}": rank for rank in range(4)}
    torch.testing.assert_close(saved.load("model"), {f"bias{n}": GRID[n] for n in range(4)})
    for rank in range(4):
        torch.testing.assert_close(saved.load(f"stage{rank}"), stage(rank)[f"stage{rank}"])


class Sabotage(dcp.DefaultSavePlanner):
    """Calls `action` on rank 1 once the plan is made."""

    def __init__(self, action):
        super().__init__()
        self.action = action

    def resolve_data(self, write_item):
        if dist.get_rank() == 1:
            self.action()
        return super().resolve_data(write_item)


def rows():
    return {"model": {"weight": distribute_tensor(GRID, world_mesh(), [Shard(0)])}}


def fail_in_many_ways(folder):
    run, rank = libckpt.Run(folder, per_rank=["sampler"]), dist.get_rank()

    def refusal(state, step=2, metrics=None, **keywords):
        writer = StorageWriter(run, step, metrics)
        return failure_of(dcp.save, state, storage_writer=writer, **keywords)

    dcp.save(rows(), storage_writer=StorageWriter(run, 1))
    assert "division by zero" in refusal(rows(), planner=Sabotage(lambda: 1 / 0))
    assert 'state["odd"]: a value of type set' in refusal(rows() | ({"odd": {1}} if rank else {}))
    assert 'metric "loss"' in refusal(rows(), metrics={"loss": "low" if rank else 1})
    assert "step" in refusal(rows(), step=2 + rank)
    assert "partial" in refusal({"sum": DTensor.from_local(GRID, world_mesh(), [Partial()])})
    assert "put the rank in the key" in refusal({"sampler": {"position": rank}})
    assert "1 of the run's 2 ranks" in refusal({"grid": GRID}, no_dist=True)
    with pytest.raises(ValueError, match="1 of the run's 2 ranks"):
        dcp.save({"grid": GRID}, storage_writer=StorageWriter(run, 2), use_collectives=False)
    assert [each.step for each in run.checkpoints()] == [1]

    writer = StorageWriter(run, 3)
    dcp.save(rows(), storage_writer=writer)
    for step, reason in [(1 + 2 * rank, "different checkpoints"), (1 + rank, "step 2")]:
        assert reason in failure_of(dcp.load, rows(), storage_reader=StorageReader(run, step))
    if rank:
        file = writer.checkpoint.path / "model.rank-00001.safetensors"
        file.write_bytes(file.read_bytes()[:-1] + b"\xff")
    dist.barrier()
    assert "checksum" in failure_of(dcp.load, rows(), storage_reader=StorageReader(run))

    killer = Sabotage(lambda: os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(RuntimeError):  # From torch's own exchange of the results.
        dcp.save(rows(), storage_writer=StorageWriter(run, 4), planner=killer)
    return [each.step for each in run.checkpoints()]


def test_a_failure_on_one_rank_is_raised_on_all_and_commits_nothing(tmp_path):
    assert launch(2, fail_in_many_ways, tmp_path) == [[1, 3], KILLED]
