"""Runs that the ranks of an mpi4py communicator share, under a real mpirun."""

import os
import random
import subprocess
import sys

import libckpt
import numpy as np
import pytest

RANKS = 3


@pytest.mark.parametrize("threads", ["multiple", "funneled"])
def test_mpi_ranks_save_resume_and_fail_together(tmp_path, threads):
    options = ["--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader"]
    command = ["mpirun", *options, "--timeout", "100", "-n", str(RANKS), sys.executable, "-m"]
    environment = {**os.environ, "MPI4PY_RC_THREAD_LEVEL": threads}
    subprocess.run([*command, "mpi4py", __file__, tmp_path], env=environment, check=True)
    checkpoints = libckpt.Run(tmp_path).checkpoints()
    assert [(each.step, each.ranks) for each in checkpoints] == [(n, RANKS) for n in (1, 2, 3)]
    assert checkpoints[-1].load("data.rank-00002") == {"position": 2}
    assert libckpt.verify(tmp_path)


def main(folder):
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    run = libckpt.Run(folder, group=world, per_rank=["data"])
    assert (run.rank, run.ranks) == (world.rank, RANKS)
    order, data = random.Random(run.rank), {"position": run.rank}
    state = {"model": {"w": np.full(2**18, run.rank)}, "order": order, "data": data}
    run.save(1, state)

    job = run.save(2, state, wait=False)
    assert job.done() or MPI.Query_thread() == MPI.THREAD_MULTIPLE
    assert world.allreduce(1) == RANKS  # The user's own messages go on beside the save's.
    assert job.result().step == 2

    draw, data["position"] = order.random(), None
    assert run.resume(state).step == 2
    assert (order.random(), data) == (draw, {"position": run.rank})
    assert not state["model"]["w"].any()

    with pytest.raises(TypeError, match="type object"):
        run.save(3, state | {"data": {"position": object() if run.rank == 2 else 0}})
    with pytest.raises(ValueError, match="null communicator"):
        libckpt.Run(folder, group=MPI.Intracomm())
    assert "torch" not in sys.modules
    run.save(3, state, wait=False)
    return run


if __name__ == "__main__":
    pending = main(sys.argv[1])  # Its last save is waited for at exit, before MPI ends.
