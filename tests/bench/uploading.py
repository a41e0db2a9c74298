"""The remote jobs: a checkpoint to and from MinIO, and a training loop that uploads.

Run as a program, this measures them all and writes the results as JSON. isolated() starts it in a
network namespace that has only loopback, since some peers look for outside hosts on their own.
"""

import contextlib
import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import libckpt
import s3_clients
import torch
import training
from contestants import Cost, timed
from racing import LONG_ROUNDS, Turn, race
from results import Results, dump, parse
from workloads import gpt2_with_adam

sys.path.append(str(Path(__file__).resolve().parents[1] / "remote"))
import s3_servers  # noqa: E402

DELAY_MS = 30
DISTANCES = ("", f", +{DELAY_MS} ms")  # What ends the name of each job.
UPLOAD, DOWNLOAD, STORE_SAVE, STORE_LOAD = "upload", "download", "save to S3", "load from S3"
LOOP, BACKLOG = "loop with a free core", "uploads left after it"
FILES, S5CMD, BOTO3 = "libckpt, push and pull", "s5cmd", "boto3"
RUN, ONE_FILE, CONNECTOR = "libckpt.Run", "libckpt, one file", "DCP with s3torchconnector"
LOCAL_ONLY, UPLOADING = "libckpt, local only", "libckpt, remote="
PEERS = S5CMD, BOTO3, CONNECTOR

LEVEL = 0.95  # Within the noise of a server that shares the cores.
RACES = [
    *((job, FILES, peer, LEVEL) for job in (UPLOAD, DOWNLOAD) for peer in (S5CMD, BOTO3)),
    *(
        (job, ours, CONNECTOR, LEVEL)
        for job in (STORE_SAVE, STORE_LOAD)
        for ours in (RUN, ONE_FILE)
    ),
    (LOOP, UPLOADING, LOCAL_ONLY, 1 / 1.1),
]
SPEED_TARGETS = [(job + far, *rest) for far in DISTANCES for job, *rest in RACES]
MEMORY_TARGETS_MB = {job: 128 for job, *_ in SPEED_TARGETS}


def isolated(native: Path, scratch: Path, shrink: int, rounds: int) -> Results:
    arguments = native.with_name("delay"), scratch.resolve(), str(shrink), str(rounds)
    subprocess.run(
        ["unshare", "--map-root-user", "--net", sys.executable, __file__, *arguments],
        check=True,
    )
    return parse((scratch / "results.json").read_text())


def _start_loopback() -> None:
    if Path("/proc/net/route").read_text().splitlines()[1:]:
        sys.exit("this must run in a network namespace of its own: use ./dev bench")
    set_flags, up = 0x8914, 1  # SIOCSIFFLAGS, IFF_UP
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, set_flags, struct.pack("16sH22x", b"lo", up))


@dataclass
class _Store:
    url: str
    folder: Path  # Where MinIO keeps what is below `url`.
    far: str


@contextlib.contextmanager
def _store(scratch: Path, relay: Path, far: str) -> Iterator[_Store]:
    """A new server, which the AWS variables lead to meanwhile."""
    s3_servers.isolate(os.environ)
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir=scratch))
        server = stack.enter_context(s3_servers.minio(folder))
        host, _, port = server.endpoint.rpartition(":")
        if far:
            command = [relay, port, str(DELAY_MS)]
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(process.kill)
            port = int(process.stdout.readline())
        os.environ.update(s3_servers.variables(f"{host}:{port}"), AWS_REGION=server.region)
        bucket = server.new_bucket()
        yield _Store(bucket.url, Path(folder, "data", bucket.name), far)


def _transfer_turn(
    store: _Store, client: s3_clients.Client, jobs: tuple[str, str], folder: Path
) -> dict[str, Cost]:
    name = uuid.uuid4().hex
    url = f"{store.url}/{name}"
    costs = client.send(url, folder), client.fetch(url, folder)
    # Asked to, MinIO would free the disk minutes later, on another contestant's clock.
    shutil.rmtree(store.folder / name)
    return {job + store.far: cost for job, cost in zip(jobs, costs, strict=True)}


def _measure_transfers(store: _Store, scratch: Path, shrink: int, rounds: int) -> Results:
    tensors = gpt2_with_adam(shrink)
    with libckpt.Run(scratch / "saved") as run:
        checkpoint = run.save(1, s3_clients.state_of(tensors), if_exists="skip").path
    of_files, of_tensors = (UPLOAD, DOWNLOAD), (STORE_SAVE, STORE_LOAD)
    clients = {
        FILES: (s3_clients.PushAndPull(checkpoint), of_files),
        S5CMD: (s3_clients.S5cmd(checkpoint), of_files),
        BOTO3: (s3_clients.Boto3(checkpoint), of_files),
        RUN: (s3_clients.RunAtUrl(tensors), of_tensors),
        ONE_FILE: (s3_clients.OneFile(tensors), of_tensors),
        CONNECTOR: (s3_clients.Connector(tensors), of_tensors),
    }
    turns: dict[str, Turn] = {
        name: partial(_transfer_turn, store, *client) for name, client in clients.items()
    }
    print(f"remote{store.far}: {sum(tensor.nbytes for tensor in tensors.values()) / 1e9:.2f} GB")
    return race(turns, scratch / "turn", rounds)


class _LoopSaver(training.Saver):
    """Saves in the background. The loop ends with the last local commit, as training may."""

    def __init__(self, run: libckpt.Run) -> None:
        self.run, self.step = run, 0

    def save(self, state: training.State, folder: Path) -> None:
        self.step += 1
        self.job = self.run.save(self.step, state, wait=False)

    def wait(self) -> None:
        self.job.result()


def _loop_turn(
    trainer: training.Trainer, saver: _LoopSaver, far: str, folder: Path
) -> dict[str, Cost]:
    costs = {LOOP + far: trainer.take_turn(saver, folder)[training.LOOP]}
    if saver.run.remote:
        costs[BACKLOG + far] = timed(saver.run.wait)
    saver.run.prune(keep_last=1)
    return costs


def _measure_loop(store: _Store, scratch: Path, shrink: int, rounds: int) -> Results:
    trainer = training.Trainer(shrink)
    with (
        libckpt.Run(scratch / f"uploading{store.far}", remote=f"{store.url}/loop") as uploading,
        libckpt.Run(scratch / f"alone{store.far}") as alone,
    ):
        turns: dict[str, Turn] = {
            name: partial(_loop_turn, trainer, _LoopSaver(run), store.far)
            for name, run in ((UPLOADING, uploading), (LOCAL_ONLY, alone))
        }
        return race(turns, scratch / "turn", min(rounds, LONG_ROUNDS))


def _step_aside() -> None:
    """A real store takes nothing from the trainer, so this one has the rest of the free core."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.nice(19)


def _measure(relay: Path, scratch: Path, shrink: int, rounds: int) -> Results:
    results: Results = {}
    for far in DISTANCES:
        with _store(scratch, relay, far) as store:
            results |= _measure_transfers(store, scratch, shrink, rounds)
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) - 1))
    for far in DISTANCES:
        # A process inherits the cores and the priority of the thread that starts it.
        with (
            ThreadPoolExecutor(1, initializer=_step_aside) as aside,
            contextlib.ExitStack() as stack,
        ):
            store = aside.submit(stack.enter_context, _store(scratch, relay, far)).result()
            results |= _measure_loop(store, scratch, shrink, rounds)
    return results


if __name__ == "__main__":
    _start_loopback()
    _folder = Path(sys.argv[2])
    _results = _measure(Path(sys.argv[1]), _folder, int(sys.argv[3]), int(sys.argv[4]))
    (_folder / "results.json").write_text(dump(_results))
