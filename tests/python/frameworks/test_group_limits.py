"""What a rank of torch.distributed waits for, and for how long; and which files it opens."""

import datetime
import os
import shutil

import libckpt
import pytest
import torch
import torch.distributed as dist
from ranks import launch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

STATE = {"model": {"w": torch.ones(3)}}
WHOLE = torch.arange(11 * 3.0).reshape(11, 3)


def save_without_rank_1(folder, connected):
    group = dist.new_group()
    run = libckpt.Run(folder, group=group)
    if connected:
        run.save(1, STATE)
    dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=0.25), group)
    message = None
    if dist.get_rank() == 0:
        with pytest.raises(OSError, match="cannot be reached") as caught:
            run.save(2, STATE)
        message = str(caught.value)
    dist.barrier()  # Rank 1 is alive, so only a timeout ends rank 0's wait.
    return message


def test_an_exchange_waits_only_as_long_as_the_users_group_now_does(tmp_path):
    assert "250ms" in launch(2, save_without_rank_1, tmp_path, True)[0]


def test_so_does_connecting(tmp_path):
    assert "GLOO_SOCKET_IFNAME" in launch(2, save_without_rank_1, tmp_path, False)[0]


def save_on_no_interface(folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "absent0"
    with pytest.raises(OSError, match="absent0.*set GLOO_SOCKET_IFNAME"):
        libckpt.Run(folder).save(1, STATE)


def test_a_failure_to_connect_names_the_setting(tmp_path):
    launch(2, save_on_no_interface, tmp_path)


def rows_of(whole):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    return distribute_tensor(whole, mesh, [Shard(0)], src_data_rank=None)


def save_rows(folder):
    libckpt.Run(folder).save(1, {"model": {"w": rows_of(WHOLE)}})


def resume_from_own_copy(folder):
    target = rows_of(torch.zeros_like(WHOLE))
    libckpt.Run(folder / str(dist.get_rank())).resume({"model": {"w": target}})
    return target.full_tensor().tolist()


def test_ranks_of_another_number_open_only_the_files_with_their_rows(tmp_path):
    launch(4, save_rows, tmp_path / "run")
    for rank, unneeded in enumerate([(2, 3), (1,)]):
        copy = shutil.copytree(tmp_path / "run", tmp_path / str(rank))
        for number in unneeded:
            file = copy / f"checkpoint-1/model.rank-{number:05}.safetensors"
            file.write_bytes(bytes(file.stat().st_size))
    assert launch(2, resume_from_own_copy, tmp_path) == [WHOLE.tolist()] * 2
