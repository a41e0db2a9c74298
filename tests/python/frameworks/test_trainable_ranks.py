"""trainable() on real ranks: under FSDP2 at any number of them, and under DDP."""

import libckpt
import pytest
import torch
import torch.distributed as dist
from libckpt import Run, trainable
from ranks import launch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor

HEAD = {"2.weight", "2.bias"}


def build(start=0):
    """Three ranks split the 7 rows unevenly, and the 2 rows so that the last has none."""
    torch.manual_seed(0)
    base = nn.Sequential(nn.Linear(4, 7), nn.Linear(7, 2)).requires_grad_(False)
    torch.manual_seed(start)
    return nn.Sequential(*base, nn.Linear(2, 5))


def values(model):
    entries = model.state_dict().items()
    return {k: (v.full_tensor() if isinstance(v, DTensor) else v).tolist() for k, v in entries}


def sharded(model):
    return fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))


def save_sharded(folder):
    model = build()
    state, run = {"model": trainable(model)}, Run(folder / "fsdp")
    sharded(model)
    model[2].bias.data.add_(1)
    stored = [set(run.save(1, state).load("model"))]
    if dist.get_rank() == 1:
        model[0].weight._local_tensor.data[0, 0] += 1
    stored.append(set(run.save(2, state, wait=False).result().load("model")))

    # Its first look is at the shards, and one tensor has no checksum.
    other = sharded(build())
    columns = distribute_tensor(
        other[1].weight.full_tensor(), other[1].weight.device_mesh, [Shard(1)]
    )
    other[1].weight = nn.Parameter(columns, False)
    stored.append(set(Run(folder / "columns").save(1, {"model": trainable(other)}).load("model")))
    return stored, values(model)


def resume_sharded(folder):
    wrong = sharded(build())
    if dist.get_rank() == 1:
        wrong[0].bias._local_tensor[0] += 1
    with pytest.raises(ValueError, match='"0.bias" has other values'):
        Run(folder).resume({"model": trainable(wrong)})
    model = sharded(build(1))
    assert Run(folder).resume({"model": trainable(model)}).step == 2
    return values(model)


def test_shards_are_checked_at_any_number_of_ranks(tmp_path):
    stored, saved = launch(3, save_sharded, tmp_path)[0]
    assert stored == [HEAD, HEAD | {"0.weight"}, HEAD | {"1.weight"}]
    assert launch(2, resume_sharded, tmp_path / "fsdp") == [saved, saved]
    for folder, expected in ("fsdp", saved), ("columns", values(build())):
        model = build(1)
        Run(tmp_path / folder).resume({"model": trainable(model)})
        assert values(model) == expected


def save_and_resume_replicas(folder):
    def start(number):
        model, own = build(number), build(number + dist.get_rank())
        own[0].bias.add_(dist.get_rank())
        wrapped = nn.parallel.DistributedDataParallel(model)
        return model, own, {"model": trainable(wrapped), "own": libckpt.trainable(own)}

    model, own, state = start(0)
    run = Run(folder, per_rank=["own"])
    run.resume(state)
    if dist.get_rank() == 1:  # The ranks must still agree on the names.
        model[1].bias.mul_(2)
    assert set(run.save(1, state).load("model")) == HEAD | {"1.bias"}
    fresh, fresh_own, state = start(5)
    run.resume(state)
    assert (values(fresh), values(fresh_own)) == (values(build()), values(own))


def test_replicas_agree_and_a_per_rank_item_has_its_own_base(tmp_path):
    launch(2, save_and_resume_replicas, tmp_path)
