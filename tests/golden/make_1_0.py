"""Made the folder 1.0/ with libckpt 1.0.0, torch and transformers. Usage: make_1_0.py NEW_FOLDER

It is kept as the record of how. A later version gets a script and a folder of its own.
"""

import hashlib
import json
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import contents_1_0 as contents
import libckpt
import numpy as np
import safetensors.numpy
from libckpt.numpy import save_file

# A filesystem without renameat2(), and a process that dies just before it publishes a replacement.
CRASH = r"""
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <dlfcn.h>
#include <stdarg.h>
#include <sys/syscall.h>

long syscall(long number, ...)
{
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall"), a[6];
    va_list list;
    va_start(list, number);
    for (int i = 0; i < 6; i++)
        a[i] = va_arg(list, long);
    va_end(list);
    if (number != SYS_renameat2)
        return real(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    errno = ENOSYS;
    return -1;
}

int rename(const char *from, const char *to)
{
    if (strstr(from, "/pending-") || strstr(from, "/" LAST_MOVE))
        _exit(9);
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
"""


def make_files(scratch):
    header, data = {"__metadata__": contents.METADATA}, b""
    for name, (dtype, shape, raw) in contents.every_dtype().items():
        offsets = [len(data), len(data) + len(raw)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += raw
    text, source = json.dumps(header).encode(), scratch / "source.safetensors"
    source.write_bytes(len(text).to_bytes(8, "little") + text + data)
    libckpt.convert(source, "plain.safetensors")

    save_file(contents.tied(), "deduped.safetensors", dedupe=True)
    save_file(contents.nested(), "nested.safetensors")
    save_file(contents.compressible(), "compressed.ckptz")
    os.mkdir("sharded")
    save_file(contents.weights(1), "sharded/model.safetensors", max_shard_size=48)


def make_runs():
    also = [{"metric": "bleu", "mode": "max", "keep_best": 1}]
    rules = {"keep_last": 1, "keep_best": 1, "keep_training": 1, "keep_every": 1000}
    with libckpt.Run("run", metric="loss", mode="min", also=also, **rules) as run:
        for step, loss in {10: 0.75, 20: 0.25, 30: math.nan, 40: 0.5}.items():
            saved = run.save(step, contents.state(step), {"loss": loss}, [contents.FILES])
            if step == 10:
                saved.pin()
            if step == 30:
                run.score(20, bleu=31.5)
                run.score(30, bleu=-math.inf)
        run.export("export", dtype="F16")

    with libckpt.Run("compressed-run", compress=True, max_shard_size=48) as run:
        run.save(1, contents.state(1))


def save_as_rank(rank, scratch):
    import torch
    import torch.distributed as dist
    from torch.distributed.tensor import DTensor, Shard, init_device_mesh

    dist.init_process_group("gloo", f"file://{scratch}/store", rank=rank, world_size=2)
    model = {name: torch.from_numpy(each) for name, each in contents.weights(5).items()}
    rows = model["w"][2 * rank : 2 * rank + 2].clone()
    model["w"] = DTensor.from_local(rows, init_device_mesh("cpu", (2,)), [Shard(0)])
    with libckpt.Run("ranks", per_rank=["data"]) as run:
        run.save(5, {"model": model, "data": {"position": np.array([100 + rank])}})
    dist.destroy_process_group()


def make_ranks(scratch, save=save_as_rank):
    spawn = multiprocessing.get_context("spawn")
    ranks = [spawn.Process(target=save, args=(rank, scratch)) for rank in range(2)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
        assert rank.exitcode == 0


def make_sweep():
    from transformers import TrainerState

    for name, step, loss in [("run-0", 1, 0.125), ("run-1", 2, 0.875)]:
        libckpt.Run(f"sweep/{name}").save(
            step, {"model": contents.weights(step)}, {"eval_loss": loss}
        )
    folder = Path("sweep/run-2/checkpoint-3")
    folder.mkdir(parents=True)
    safetensors.numpy.save_file(contents.weights(3), folder / "model.safetensors")
    scores = [{"step": 3, "eval_loss": 0.5}]
    trainer = TrainerState(global_step=3, log_history=scores, trial_params={"rate": 0.01})
    trainer.save_to_json(folder / "trainer_state.json")
    libckpt.Run(folder.parent).pin(3)
    libckpt.Run(folder.parent).score(3, bleu=12.5)
    libckpt.sweep("sweep", metric="eval_loss", mode="min", keep_best=1, final=True)


def crash(scratch, folder, saved_steps, last_move, keywords):
    """Saves those steps, and dies while saving step 2 anew with the weights of step 99."""
    for step in saved_steps:
        libckpt.Run(folder).save(step, {"model": contents.weights(step)})
    flags = ["-shared", "-fPIC", "-D_GNU_SOURCE", f'-DLAST_MOVE="{last_move}"', "-xc", "-"]
    subprocess.run(["cc", *flags, "-o", scratch / "crash.so"], input=CRASH.encode(), check=True)
    program = (
        "import contents_1_0, libckpt\n"
        f"libckpt.Run({folder!r}).save(2, {{'model': contents_1_0.weights(99)}}, {keywords})"
    )
    path = os.pathsep.join(sys.path)
    environment = {**os.environ, "LD_PRELOAD": str(scratch / "crash.so"), "PYTHONPATH": path}
    assert subprocess.run([sys.executable, "-c", program], env=environment).returncode == 9


def finish(root):
    lines = []
    for path in sorted(root.rglob("*")):
        if path.is_file():
            lines.append(
                f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.relative_to(root)}\n"
            )
        else:
            assert any(path.iterdir()), f"git would lose the empty folder {path}"
    (root / "SHA256SUMS").write_text("".join(lines))


def main():
    assert libckpt.__version__ == "1.0.0"
    root = Path(sys.argv[1]).resolve()
    root.mkdir()
    os.chdir(root)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        make_files(scratch)
        make_runs()
        crash(scratch, "crashed-overwrite", [1, 2], "none", "if_exists='overwrite'")
        crash(scratch, "crashed-rewind", [1, 3, 4], "checkpoint-3", "rewind=True")
        make_ranks(scratch)
        make_sweep()
    finish(root)


if __name__ == "__main__":
    main()
