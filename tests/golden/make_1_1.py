"""Made the folder 1.1/ with libckpt 1.1.0 and the frameworks. Usage: make_1_1.py NEW_FOLDER

Each function makes the entries that it is named for, in the current folder. The tests of what 1.0
does with new data also call them, with today's library.
"""

import collections
import fractions
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import contents_1_1 as contents
import libckpt
import numpy as np
from contents_1_0 import compressible, state, weights
from contents_1_1 import HERE
from libckpt import Run
from libckpt.numpy import save_file
from make_1_0 import finish, make_ranks

# Compressed files have no padding, which keeps the folder small.
SMALL = {"compress": True}
BY_LOSS = {"metric": "loss", "mode": "min"}

# A filesystem with reflinks, and one whose folder LOWER cannot be renamed, as in an overlay. The
# process dies before it removes or makes a name that ends in LAST.
SHIM = r"""
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int ends_in(const char *path, const char *end)
{
    return strlen(path) >= strlen(end) && !strcmp(path + strlen(path) - strlen(end), end);
}

static int is_refused(const char *from, const char *to)
{
    if (ends_in(from, LOWER) || ends_in(to, LOWER))
        return errno = EXDEV;
    if (ends_in(to, LAST))
        _exit(9);
    return 0;
}

long syscall(long number, ...)
{
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall"), a[6];
    va_list list;
    va_start(list, number);
    for (int i = 0; i < 6; i++)
        a[i] = va_arg(list, long);
    va_end(list);
    if (number == SYS_renameat2 && is_refused((char *)a[1], (char *)a[3]))
        return -1;
    return real(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

int rename(const char *from, const char *to)
{
    return is_refused(from, to) ? -1 : renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int unlink(const char *path)
{
    if (ends_in(path, LAST))
        _exit(9);
    return unlinkat(AT_FDCWD, path, 0);
}

int ioctl(int to, unsigned long request, long from)
{
    static char bytes[1 << 16];
    if (request != FICLONE)
        return syscall(SYS_ioctl, to, request, from);
    return pwrite(to, bytes, pread(from, bytes, sizeof bytes, 0), 0) > 0 ? 0 : -1;
}
"""


def with_shim(program, lower="none", last=None):
    with tempfile.TemporaryDirectory() as scratch:
        shim = f"{scratch}/shim.so"
        names = [f'-DLOWER="{lower}"', f'-DLAST="{last}"']
        command = ["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", *names, "-xc", "-", "-o", shim]
        subprocess.run(command, input=SHIM.encode(), check=True)
        environment = os.environ | {"LD_PRELOAD": shim, "PYTHONPATH": os.pathsep.join(sys.path)}
        program = f"from make_1_1 import *\n{program}"
        status = subprocess.run([sys.executable, "-c", program], env=environment).returncode
        assert status == (9 if last else 0)


def save_all(run, losses):
    """Waits for each upload, so that the store takes them in order."""
    for step, loss in losses.items():
        run.save(step, state(step), {"loss": loss})
        run.wait()


def compressed():
    save_file(compressible(), "compressed.ckptz")


def described():
    with Run("described", keep_training=2, **BY_LOSS, **SMALL) as run:
        run.save(1, contents.averaged(1), {"loss": 0.5}, metadata=contents.METADATA)


def budget():
    with Run("budget", max_bytes="1MB", keep_last=3, **BY_LOSS, **SMALL) as run:
        save_all(run, {1: 0.25, 2: 0.75, 3: 0.5})


def former():
    with Run("former", keep_last=1, keep_every=2, **SMALL) as run:
        save_all(run, {2: 0.75, 3: 0.5})
    with Run("former", keep_last=1, **SMALL) as run:
        save_all(run, {4: 0.25})


def best():
    """The export is the only copy of step 1."""
    with Run("best", keep_last=1, export_best="best/release", **BY_LOSS, **SMALL) as run:
        save_all(run, {1: 0.25})
        run.score(1, bleu=31.5)
        save_all(run, {2: 0.5})


def reflinked():
    with_shim(
        "with Run('reflinked', incremental=True) as run:\n"
        "    for step in 1, 2: run.save(step, {'model': weights(1)})"
    )


def objects():
    libckpt.register(fractions.Fraction, to_state=str, from_state=fractions.Fraction)
    save_file(contents.standard(1), "objects.safetensors")
    with Run("objects", **SMALL) as run:
        run.save(1, {"model": weights(1), **contents.own_classes(1)})


def train_state():
    with Run("train-state", **SMALL) as run:
        run.save(1, contents.train_state(1))


def overlays():
    for name in "overlay-overwrite", "overlay-prune":
        with Run(name, **SMALL) as run:
            save_all(run, {1: 0.5, 2: 0.25})
    overwrite = "Run('overlay-overwrite', **SMALL).save(2, state(99), if_exists='overwrite')"
    with_shim(overwrite, "overwrite/checkpoint-2", "checkpoint-2/ckpt.json")
    prune = "Run('overlay-prune').prune(keep_last=1)"
    with_shim(prune, "prune/checkpoint-1", "checkpoint-1/ckpt.json")


def tiered():
    """The store alone has the best. The folder alone has step 8, and a score and a pin of 7."""
    rules = {"keep_last": 2, "keep_best": 1, "keep_training": 2, **BY_LOSS, **SMALL}
    with Run("tiered", remote=f"{HERE}/store", keep_local=1, keep_every=2, **rules) as run:
        save_all(run, {1: 0.125, 2: 0.75, 3: 0.75, 5: 0.75})
        run.pin(5)
    with Run("tiered", remote=f"{HERE}/store", keep_local=1, **rules) as run:
        run.save(7, state(70), {"loss": 0.5})
        run.wait()
        run.save(7, state(7), {"loss": 0.5}, if_exists="overwrite", metadata=contents.METADATA)
    with Run("tiered", **SMALL) as run:
        run.score(7, bleu=31.5)
        run.pin(7)
        run.save(8, state(8), {"loss": 0.25})


def rewound_store():
    with Run(f"{HERE}/rewound-store", **SMALL) as run:
        save_all(run, {1: 0.5, 3: 0.125})
        run.save(2, state(2), {"loss": 0.25}, rewind=True)


def adopted_store():
    """A plain copy of a run, which a trainer then takes over."""
    with Run("adopted-store", **SMALL) as run:
        save_all(run, {1: 0.5})
    with Run(f"{HERE}/adopted-store", **SMALL) as run:
        save_all(run, {2: 0.25})


def long_store():
    """Its head has forgotten the first hundred steps."""
    with Run(f"{HERE}/long-store", keep_last=1, **SMALL) as run:
        for step in range(1, 204):
            run.save(step, state(step), {"loss": step / 4} if step % 50 == 1 else None)


def interrupted_export():
    """It was that of step 1, and was about to become that of step 2."""
    with tempfile.TemporaryDirectory() as scratch, Run(scratch) as run:
        save_all(run, {1: 0.5, 2: 0.25})
        url = f"{HERE}/interrupted-export"
        run.export(url, step=1)
        with_shim(f"Run({scratch!r}).export({url!r}, step=2)", last="export/model.safetensors")


def incremental():
    model = contents.network(1)
    with Run("incremental", incremental=True) as run:
        for step in 1, 2:
            model.load_state_dict(contents.network(step).state_dict())
            run.save(step, {"model": model})


def trainable():
    live = contents.training(3)
    live |= {"model": libckpt.trainable(live["model"]), "lists": contents.shadows(live["model"])}
    with Run("trainable", **SMALL) as run:
        run.save(3, live)


def framework_objects():
    with Run("framework-objects", **SMALL) as run:
        run.save(1, {"model": weights(1), "things": contents.of_frameworks(1)})


def planned():
    """Beside the run lie the weights that save_pretrained() writes, with a tensor per expert."""
    import torch
    from transformers import MixtralConfig, MixtralForCausalLM

    sizes = {"vocab_size": 4, "hidden_size": 4, "intermediate_size": 2, "num_local_experts": 2}
    ones = ("num_hidden_layers", "num_attention_heads", "num_key_value_heads")
    torch.manual_seed(0)
    config = MixtralConfig(**sizes, **dict.fromkeys(ones, 1), tie_word_embeddings=True)
    model = MixtralForCausalLM(config)
    with Run("planned", **SMALL) as run:
        run.save(1, {"model": model})
    with tempfile.TemporaryDirectory() as scratch:
        model.save_pretrained(scratch)
        shutil.copyfile(f"{scratch}/model.safetensors", "save_pretrained.safetensors")


def save_as_rank(rank, scratch):
    import torch
    import torch.distributed as dist
    from torch.distributed.tensor import DTensor, Shard, init_device_mesh

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{scratch}/store", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    model = {name: torch.from_numpy(each) for name, each in contents.tiled(5).items()}
    for name, dim in {"w": 0, "v": 0, "c": 1}.items():
        block = model[name].chunk(2, dim)[rank].contiguous()
        model[name] = DTensor.from_local(block, mesh, [Shard(dim)])
    with Run("ranks", **SMALL) as run:
        run.save(5, {"model": model})
    dist.destroy_process_group()


def ranks():
    with tempfile.TemporaryDirectory() as scratch:
        make_ranks(scratch, save_as_rank)


def lightning():
    import lightning
    import torch
    from libckpt.lightning import CheckpointIO

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = contents.network(1)

        def training_step(self, batch, _):
            return self.network(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0)

        def on_save_checkpoint(self, checkpoint):
            checkpoint["own"] = contents.hyper_parameters()

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=1, plugins=[CheckpointIO()], **quiet)
    trainer.fit(Module(), torch.utils.data.DataLoader(np.ones((1, 3), np.float32)))
    trainer.save_checkpoint("lightning.ckpt")


WITHOUT_FRAMEWORKS = [
    compressed,
    described,
    budget,
    former,
    best,
    reflinked,
    objects,
    train_state,
    overlays,
    tiered,
    rewound_store,
    adopted_store,
    long_store,
    interrupted_export,
]
WITH_FRAMEWORKS = [incremental, trainable, framework_objects, planned, ranks, lightning]


def record_what_git_loses():
    """Moves the empty folders into a list, with the hard links and the read-only files."""
    paths = sorted(Path().rglob("*"))
    files = [path for path in paths if path.is_file()]
    by_inode = collections.defaultdict(list)
    for path in files:
        by_inode[path.stat().st_ino].append(str(path))
    empty = [path for path in paths if path.is_dir() and not any(path.iterdir())]
    lost = {
        "empty folders": list(map(str, empty)),
        "hard links": [names for names in by_inode.values() if len(names) > 1],
        "read-only": [str(path) for path in files if not path.stat().st_mode & 0o200],
    }
    Path("NOT_IN_GIT.json").write_text(json.dumps(lost, indent=2) + "\n")
    for folder in empty:
        os.removedirs(folder)


def main():
    assert libckpt.__version__ == "1.1.0"
    root = Path(sys.argv[1]).resolve()
    root.mkdir()
    os.chdir(root)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["CKPT_CACHE"] = cache
        for make in WITHOUT_FRAMEWORKS + WITH_FRAMEWORKS:
            make()
    record_what_git_loses()
    finish(root)


if __name__ == "__main__":
    main()
