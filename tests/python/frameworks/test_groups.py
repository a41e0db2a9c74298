"""Runs that the ranks of torch.distributed share: what each saves, and how they fail together."""

import gc
import logging
import os
import random
import signal
import threading

import libckpt
import pytest
import torch
import torch.distributed as dist
from libckpt._state.groups import _Gloo
from ranks import launch
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard


def replicated_job(folder, seed, last):
    rank = dist.get_rank()
    torch.manual_seed(seed + rank)
    layers = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    model = torch.nn.parallel.DistributedDataParallel(layers)
    optimizer, order = torch.optim.AdamW(model.parameters()), random.Random(seed + rank)
    state = {"model": model, "optimizer": optimizer, "rng": libckpt.rng, "order": order}
    state["data"] = data = {"seen": 0, "sum": torch.zeros(())}
    with libckpt.Run(folder, per_rank=["data"], save_every_steps=2) as run:
        found = run.resume(state)
        for step in range(found.step + 1 if found else 1, last + 1):
            batch = torch.randn(4, 4) + order.random()
            model(batch).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            data["seen"] += rank + 1
            data["sum"] += batch.sum()
            if run.should_save(step):
                run.save(step, state, files=[{"by": b"%d" % rank}])
    return [each.tolist() for each in model.parameters()], data["seen"], data["sum"].item()


def test_ddp_resumes_with_each_ranks_own_generators_and_items(tmp_path):
    straight = launch(2, replicated_job, tmp_path / "straight", 0, 5)
    launch(2, replicated_job, tmp_path / "run", 0, 3)
    assert launch(2, replicated_job, tmp_path / "run", 50, 5) == straight
    assert straight[0][1:] != straight[1][1:]
    latest = libckpt.Run(tmp_path / "run").latest()
    assert latest.file("by").read_bytes() == b"0"
    assert {"model", "data.rank-00001", "rng.rank-00001"} < set(latest.items)
    grown = launch(3, replicated_job, tmp_path / "run", 50, 4)
    assert [seen for _, seen, _ in grown] == [4, 8, 0]


class Item:
    """Calls `saving` and `loading` when a run comes for its state."""

    def __init__(self, saving=dict, loading=dict):
        self.state_dict, self.load_state_dict = saving, loading


def interrupt(*_arguments):
    os.kill(os.getpid(), signal.SIGINT)
    return {}


def fail_on_rank_one(folder):
    run = libckpt.Run(folder, per_rank=["own"])
    odd, good = run.rank == 1, {"model": {"w": torch.ones(3)}, "own": Item()}

    def raises(own, message):
        if odd:
            return pytest.raises(own)
        return pytest.raises(libckpt.Error, match=f"rank 1.*{message}")

    def spoiled(item):
        return good | {"own": item} if odd else good

    run.save(1, good)
    for wait in (True, False):
        with raises(TypeError, "type object cannot be stored") as caught:
            run.save(2, spoiled({"x": object()}), wait=wait)
        assert isinstance(caught.value, TypeError)
    with raises(ValueError, "steps start at 0"):
        run.save(-1 if odd else 2, good)
    with raises(ValueError, "should_save"):
        run.should_save(-1 if odd else 2)
    with pytest.raises(libckpt.Error, match="opened anew"):
        run.save(2, good)
    run = libckpt.Run(folder, per_rank=["own"])
    with raises(KeyboardInterrupt, "KeyboardInterrupt"):
        run.save(2, spoiled(Item(saving=interrupt)))
    with raises(ZeroDivisionError, "ZeroDivisionError: division by zero"):
        run.resume(spoiled(Item(loading=lambda _: 1 / 0)))
    with raises(KeyboardInterrupt, "KeyboardInterrupt"):
        run.resume(spoiled(Item(loading=interrupt)))
    with raises(FileNotFoundError, "FileNotFoundError"), run.stage(2, good) as staged:
        (staged / ("absent/part" if odd else f"part{run.rank}")).write_text("")
    with raises(KeyboardInterrupt, 'tensor "x"'), pytest.MonkeyPatch.context() as patch:
        # A conjugate view is read through a callback, so this comes while C writes.
        patch.setattr("libckpt._arrays.staged.Staged.source", interrupt)
        run.save(2, spoiled({"x": torch.ones(4, dtype=torch.complex64).conj()}))
    with pytest.raises(libckpt.Error, match="step"):
        run.save(2 + odd, good)
    with pytest.raises(libckpt.Error, match=r"rank 1 calls resume\(\) and rank 0 save\(\)"):
        run.resume(good) if odd else run.save(2, good)
    with pytest.raises(FileExistsError):
        run.save(1, good)
    assert [each.step for each in run.checkpoints()] == [1]
    with run.stage(2, good) as staged:
        (staged / f"part{run.rank}").write_text("")
    return sorted(run.latest().files)


def test_an_exception_on_one_rank_is_raised_on_all_and_the_run_goes_on(tmp_path):
    assert launch(3, fail_on_rank_one, tmp_path) == [["part0", "part1", "part2"]] * 3


def choose_groups(folder):
    rank, world = dist.get_rank(), dist.group.WORLD
    state, lines = {"model": {"w": torch.ones(1)}}, []
    pair = dist.new_group([1, 2])
    if rank == 0:
        assert libckpt.Run(folder / "shared").checkpoints() == []
        assert libckpt.Run(folder / "alone", group=False).save(1, state).ranks == 1
        with pytest.raises(TypeError, match="belongs to"):
            libckpt.Run(folder / "pair", group=pair)
    else:
        run = libckpt.Run(folder / "pair", group=pair)
        assert (run.rank, run.ranks, run.save(1, state).ranks) == (rank - 1, 2, 2)
    run = libckpt.Run(folder / "shared", group=world)
    if rank == 2:
        run.request_save()
    assert run.should_save(1)
    logging.getLogger("libckpt").setLevel(logging.INFO)
    logging.getLogger("libckpt").addFilter(lines.append)
    assert not run.resume(state, fallback=folder / "alone/checkpoint-1").resumed
    run.save(1, state)
    assert not run.should_save(2)
    return bool(lines)


def test_a_run_takes_any_group_or_none_and_only_rank_zero_reports(tmp_path):
    assert launch(3, choose_groups, tmp_path) == [True, False, False]


_kept = []


def leave_with_pending_saves(folder):
    state = {"model": {"w": torch.ones(3)}, "rng": libckpt.rng}
    gate, exchange = threading.Event(), _Gloo.__call__

    def held_back(self, mine):
        if threading.current_thread() is not threading.main_thread():
            gate.wait()
            gc.collect()  # The dropped run is finalized on the thread of a save.
        return exchange(self, mine)

    _Gloo.__call__ = held_back
    gc.freeze()
    gc.disable()
    closed, left, dropped = (libckpt.Run(folder / name) for name in ("closed", "left", "dropped"))
    jobs = [run.save(1, state, wait=False) for run in (closed, left, dropped)]
    assert not any(job.done() for job in jobs)
    dropped.cycle = dropped
    del dropped, jobs
    _kept.append(left)
    dist.destroy_process_group()
    gate.set()
    closed.close()


def test_a_misspelt_per_rank_item_is_warned_of(tmp_path, caplog):
    libckpt.Run(tmp_path, per_rank="dta").save(1, {"data": {}})
    assert 'per_rank names "dta"' in caplog.text


def test_pending_saves_outlive_the_process_group_and_finish_at_exit(tmp_path):
    launch(2, leave_with_pending_saves, tmp_path)
    assert [libckpt.Run(each).latest().ranks for each in tmp_path.iterdir()] == [2, 2, 2]


WHOLE = torch.arange(5 * 8, dtype=torch.bfloat16).reshape(5, 8)
PLACEMENTS = [
    (Shard(0), Shard(1)),
    (Shard(0), Shard(0)),
    (Shard(1), Replicate()),
    (Replicate(), Shard(0)),
    (Replicate(), Replicate()),
    (_StridedShard(1, split_factor=2), Shard(1)),
]


def spread(whole, mesh, shift):
    """`whole` under each of the placements, from the one at `shift` on."""
    rotated = PLACEMENTS[shift:] + PLACEMENTS[:shift]
    tensors = (distribute_tensor(whole.clone(), mesh, each, src_data_rank=None) for each in rotated)
    return {str(index): tensor for index, tensor in enumerate(tensors)}


def save_every_placement(folder):
    mesh, run = init_device_mesh("cpu", (2, 2)), libckpt.Run(folder)
    odd = DeviceMesh("cpu", [1, 3])
    others = {
        "scalar": distribute_tensor(torch.tensor(7.0), mesh, PLACEMENTS[4]),
        "short": distribute_tensor(torch.ones(1, 2), mesh, PLACEMENTS[1]),
        "submesh": distribute_tensor(WHOLE, odd, [Shard(1)], src_data_rank=None),
    }
    average = Item(saving=lambda: {"shadow": spread(WHOLE, mesh, 0), "count": 3})
    run.save(1, {"model": spread(WHOLE, mesh, 0), "others": others, "average": average})

    targets, loaded = spread(torch.zeros_like(WHOLE), mesh, 1), {}
    average = Item(lambda: {"shadow": spread(torch.zeros_like(WHOLE), mesh, 2)}, loaded.update)
    run.resume({"model": targets, "others": others, "average": average})
    assert loaded["count"] == 3
    for got, shift in ((targets, 1), (loaded["shadow"], 2)):
        for name, expected in spread(WHOLE, mesh, shift).items():
            assert (got[name].placements, got[name].shape) == (expected.placements, WHOLE.shape)
            assert torch.equal(got[name].to_local(), expected.to_local())

    refused = {
        r"Partial\(sum\)": DTensor.from_local(WHOLE, mesh, [Partial(), Replicate()]),
        "separate pieces": distribute_tensor(
            WHOLE, mesh, [_StridedShard(1, split_factor=2), Replicate()], src_data_rank=None
        ),
    }
    for reason, tensor in refused.items():
        with pytest.raises(TypeError, match=rf'state\["model"\]\["w"\].*{reason}'):
            run.save(2, {"model": {"w": tensor}})


def test_every_placement_saves_its_whole_and_resumes_into_another(tmp_path):
    launch(4, save_every_placement, tmp_path)
    saved = libckpt.Run(tmp_path).latest()
    others = saved.load("others")
    wholes = [*saved.load("model").values(), others["submesh"]]
    assert len(wholes) == 7 and all(torch.equal(each, WHOLE) for each in wholes)
    assert (others["scalar"].item(), others["short"].tolist()) == (7, [[1, 1]])


class Factored(torch.optim.SGD):
    """Keeps a number for each column, as Adafactor does."""

    def step(self):
        (weight,) = self.param_groups[0]["params"]
        squares = weight.grad.square().sum(0, keepdim=True).redistribute(placements=[Replicate()])
        self.state[weight]["columns"] = self.state[weight].get("columns", 1) + squares
        weight.detach().sub_(weight.grad / self.state[weight]["columns"])


def factored_job(folder, last):
    torch.manual_seed(0)
    mesh = init_device_mesh("cpu", (2,))
    weight = torch.nn.Parameter(distribute_tensor(torch.randn(6, 4), mesh, [Shard(0)]))
    optimizer = Factored([weight])
    state, run = {"model": {"w": weight}, "optimizer": optimizer}, libckpt.Run(folder)
    found = run.resume(state)
    for _ in range(found.step if found else 0, last):
        weight.grad = weight.detach().sin()
        optimizer.step()
    run.save(last, state)
    return weight.full_tensor().tolist()


def test_optimizer_state_of_another_shape_than_its_parameter_resumes(tmp_path):
    straight = launch(2, factored_job, tmp_path / "straight", 3)
    launch(2, factored_job, tmp_path / "run", 1)
    assert launch(2, factored_job, tmp_path / "run", 3) == straight
