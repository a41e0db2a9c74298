"""Runs a function on several real processes that share a gloo group on loopback.

The processes are forks of one server that has imported torch, so a launch takes a moment. The
function must be a global of its module, and its arguments and result must be picklable.
"""

import datetime
import multiprocessing
import os
import pickle
import signal
import tempfile
import time
import traceback
from pathlib import Path

import torch
import torch.distributed as dist

TIMEOUT = 120
KILLED = "killed"

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    ["libckpt", "pytest", "torch._dynamo", "torch.distributed.checkpoint", "torch.distributed.fsdp"]
    + ["transformers.models.gpt2.modeling_gpt2"]
)


def launch(count, function, *arguments):
    """What `function(*arguments)` returns on each of `count` ranks; KILLED after a SIGKILL.

    It fails if a rank raises, ends in any other way, or is still there after the timeout.
    """
    with tempfile.TemporaryDirectory() as scratch:
        processes = [
            _context.Process(target=_rank, args=(rank, count, Path(scratch), function, arguments))
            for rank in range(count)
        ]
        for process in processes:
            process.start()
        try:
            _wait(processes, Path(scratch))
        finally:
            for process in processes:
                process.kill()
                process.join()
        return [
            KILLED if process.exitcode else pickle.loads(Path(scratch, f"{rank}.out").read_bytes())
            for rank, process in enumerate(processes)
        ]


def _wait(processes, scratch):
    deadline = time.monotonic() + TIMEOUT
    while True:
        codes = [process.exitcode for process in processes]
        if not {None, 0, -signal.SIGKILL}.issuperset(codes):
            reports = (f"rank {file.stem}: {file.read_text()}" for file in scratch.glob("*.err"))
            raise AssertionError("\n".join([f"the exit codes are {codes}", *reports]))
        if None not in codes:
            return
        assert time.monotonic() < deadline, f"a rank hangs: the exit codes are {codes}"
        time.sleep(0.02)


def _rank(rank, count, scratch, function, arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    torch.set_num_threads(1)
    try:
        store = dist.FileStore(str(scratch / "store"), count)
        timeout = datetime.timedelta(seconds=TIMEOUT)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=count, timeout=timeout)
        dist.barrier()  # A quick rank must not leave while another still connects to it.
        (scratch / f"{rank}.out").write_bytes(pickle.dumps(function(*arguments)))
    except BaseException:
        (scratch / f"{rank}.err").write_text(traceback.format_exc())
        raise
