"""Two processes that train through NCCL, on two GPUs or on one."""

import datetime
import os

import libckpt
import libckpt.dcp
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from test_cuda_training import WAYS, WIDTH, network
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel
from training import assert_same

RANKS = 2


def built(wrap, seed):
    model = network("cuda", seed)
    del model[1]  # The statistics of a batch norm would differ between the ranks.
    model = wrap(model)
    torch.manual_seed(seed + dist.get_rank())
    return {"model": model, "optimizer": torch.optim.AdamW(model.parameters()), "rng": libckpt.rng}


def train(state):
    state["model"](torch.randn(32, WIDTH, device="cuda")).square().mean().backward()
    state["optimizer"].step()
    state["optimizer"].zero_grad()


def whole_weights(state):
    return {
        name.removeprefix("module."): (each.full_tensor() if type(each) is DTensor else each).cpu()
        for name, each in state["model"].state_dict().items()
    }


def check_resume(folder, wrap, way):
    state = built(wrap, seed=10)
    with libckpt.Run(folder, durable=False) as run:
        train(state)
        expected = whole_weights(state)
        run.save(1, state, **way)
        train(state)
        run.wait()
        resumed = built(wrap, seed=20)
        assert_same(run.resume(resumed).load("model"), expected)
    train(resumed)
    assert_same(whole_weights(resumed), whole_weights(state))


def check_dcp(folder):
    state, other = built(fully_shard, seed=10), built(fully_shard, seed=20)
    with libckpt.Run(folder, durable=False) as run:
        writer, reader = libckpt.dcp.StorageWriter(run, 1), libckpt.dcp.StorageReader(run)
        dcp.save({"model": state["model"]}, storage_writer=writer)
        dcp.load({"model": other["model"]}, storage_reader=reader)
    assert_same(whole_weights(other), whole_weights(state))


def rank_main(rank, folder):
    # NCCL lets ranks share a GPU only if it takes them for different hosts.
    os.environ |= {"NCCL_HOSTID": f"rank-{rank}", "NCCL_NET": "Socket"}
    os.environ |= {"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo"}
    torch.cuda.set_device(rank % torch.cuda.device_count())
    store, timeout = dist.FileStore(str(folder / "store"), RANKS), datetime.timedelta(minutes=1)
    dist.init_process_group("nccl", store=store, rank=rank, world_size=RANKS, timeout=timeout)
    for wrap in (DistributedDataParallel, fully_shard):
        for number, way in enumerate(WAYS):
            check_resume(folder / f"{wrap.__name__}-{number}", wrap, way)
    check_dcp(folder / "dcp")
    dist.destroy_process_group()


def test_ddp_fsdp2_and_dcp_resume_bit_for_bit(tmp_path):
    torch.multiprocessing.spawn(rank_main, (tmp_path,), RANKS)
