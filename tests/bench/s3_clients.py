"""The ways to move a checkpoint to S3 and back that the benchmark compares.

Each takes its endpoint and keys from the AWS variables, and makes its client on the clock.
"""

import ctypes
import filecmp
import gc
import os
import re
import shutil
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import boto3
import libckpt.torch
import torch.distributed.checkpoint as dcp
from boto3.s3.transfer import TransferConfig, create_transfer_manager
from contestants import Cost, cache, must_refill, sync, timed
from s3torchconnector import S3ClientConfig, S3ReaderConstructor
from s3torchconnector._s3client import S3Client
from s3torchconnector.dcp import S3FileSystem, S3StorageReader, S3StorageWriter
from workloads import Tensors


def _peak_memory(process: int | str = "self") -> int:
    """0 for a process that has ended."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def _with_memory(job: Callable[..., object], *arguments: object) -> Cost:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Or the job would reuse freed memory unseen.
    Path("/proc/self/clear_refs").write_text("5")
    before = _peak_memory()
    return Cost(timed(job, *arguments).seconds, _peak_memory() - before)


def state_of(tensors: Tensors) -> dict[str, Tensors]:
    state: dict[str, Tensors] = {"model": {}, "optimizer": {}}
    for name, tensor in tensors.items():
        state["model" if name.startswith("model.") else "optimizer"][name] = tensor
    return state


@dataclass
class FileClient(ABC):
    """Copies the folder of a saved checkpoint from the page cache, and back, durably."""

    checkpoint: Path
    checked: bool = field(default=False, init=False)

    @abstractmethod
    def upload(self, run: Path, url: str) -> object: ...

    @abstractmethod
    def download(self, url: str, run: Path) -> object: ...

    def measure(self, job: Callable[..., object], *arguments: object) -> Cost:
        return _with_memory(job, *arguments)

    def send(self, url: str, folder: Path) -> Cost:
        # A folder that has been pushed belongs to that store, so each turn has a new one.
        run = folder / "up"
        shutil.copytree(self.checkpoint, run / self.checkpoint.name, copy_function=os.link)
        cache(run)
        return self.measure(self.upload, run, url)

    def fetch(self, url: str, folder: Path) -> Cost:
        cost = self.measure(self.download, url, folder / "down")
        for path in [] if self.checked else self.checkpoint.glob("*.safetensors"):
            if not filecmp.cmp(path, folder / "down" / self.checkpoint.name / path.name, False):
                raise RuntimeError(f"{type(self).__name__} did not bring back {path.name}")
        self.checked = True
        return cost


class PushAndPull(FileClient):
    def upload(self, run: Path, url: str) -> None:
        with libckpt.Run(run, remote=url) as handle:
            handle.push()

    def download(self, url: str, run: Path) -> None:
        with libckpt.Run(run, remote=url) as handle:
            handle.pull()


class S5cmd(FileClient):
    """Its memory is that of its whole process."""

    def upload(self, run: Path, url: str) -> None:
        self._copy(f"{run}/", f"{url}/")

    def download(self, url: str, run: Path) -> None:
        self._copy(f"{url}/*", f"{run}/")
        sync(run)

    def measure(self, job: Callable[..., object], *arguments: object) -> Cost:
        self.peak = 0
        return Cost(timed(job, *arguments).seconds, self.peak)

    def _copy(self, source: str, destination: str) -> None:
        options = "--endpoint-url", os.environ["AWS_ENDPOINT_URL"], "--log", "error"
        with subprocess.Popen(["s5cmd", *options, "cp", source, destination]) as process:
            # Its rusage would count this process's memory, which it had until its exec.
            while process.poll() is None:
                self.peak = max(self.peak, _peak_memory(process.pid))
                time.sleep(0.005)
        if process.returncode:
            raise RuntimeError(f"s5cmd failed to copy {source}")


class Boto3(FileClient):
    """All the files at once, through one transfer manager, as `aws s3 sync` does."""

    def upload(self, run: Path, url: str) -> None:
        bucket, prefix = url.removeprefix("s3://").split("/", 1)
        with create_transfer_manager(self._client(), TransferConfig()) as manager:
            futures = [
                manager.upload(str(path), bucket, f"{prefix}/{path.relative_to(run)}")
                for path in run.glob("*/*")
            ]
        for future in futures:
            future.result()

    def download(self, url: str, run: Path) -> None:
        bucket, prefix = url.removeprefix("s3://").split("/", 1)
        client = self._client()
        (run / self.checkpoint.name).mkdir(parents=True)
        listed = client.list_objects_v2(Bucket=bucket, Prefix=f"{prefix}/")["Contents"]
        with create_transfer_manager(client, TransferConfig()) as manager:
            futures = [
                manager.download(bucket, entry["Key"], f"{run}{entry['Key'].removeprefix(prefix)}")
                for entry in listed
            ]
        for future in futures:
            future.result()
        sync(run)

    @staticmethod
    def _client():
        return boto3.client("s3", endpoint_url=os.environ["AWS_ENDPOINT_URL"])


@dataclass
class TensorClient(ABC):
    """Saves tensors until the store has them, and loads them as on a new machine."""

    tensors: Tensors
    checked: bool = field(default=False, init=False)

    @abstractmethod
    def save(self, url: str) -> None: ...

    @abstractmethod
    def load(self, url: str) -> None: ...

    def send(self, url: str, folder: Path) -> Cost:
        os.environ["CKPT_CACHE"] = str(folder / "sender")
        return _with_memory(self.save, url)

    def fetch(self, url: str, folder: Path) -> Cost:
        os.environ["CKPT_CACHE"] = str(folder / "fetcher")
        if self.checked:
            return _with_memory(self.load, url)
        self.checked = True
        with must_refill(self.tensors, type(self).__name__):
            return _with_memory(self.load, url)


Client = FileClient | TensorClient


class RunAtUrl(TensorClient):
    """Both ways it also leaves a durable copy in the cache folder."""

    def save(self, url: str) -> None:
        with libckpt.Run(url) as run:
            run.save(1, state_of(self.tensors))

    def load(self, url: str) -> None:
        with libckpt.Run(url) as run:
            run.resume(state_of(self.tensors))


class OneFile(TensorClient):
    """It saves by way of an unsynced file in the cache folder, and loads by ranges."""

    def save(self, url: str) -> None:
        libckpt.torch.save_file(self.tensors, f"{url}/model.safetensors")

    def load(self, url: str) -> None:
        libckpt.restore(self.tensors, f"{url}/model.safetensors")


class Connector(TensorClient):
    """Its DCP classes take no endpoint, so each gets a file system whose client has one."""

    def save(self, url: str) -> None:
        writer = S3StorageWriter(os.environ["AWS_REGION"], url)
        writer.fs = self._file_system()
        dcp.save(self.tensors, storage_writer=writer, no_dist=True)

    def load(self, url: str) -> None:
        ranges = S3ReaderConstructor.dcp_optimized()
        reader = S3StorageReader(os.environ["AWS_REGION"], url, reader_constructor=ranges)
        reader.fs = self._file_system(reader_constructor=ranges)
        dcp.load(self.tensors, storage_reader=reader, no_dist=True)

    @staticmethod
    def _file_system(**options: object) -> S3FileSystem:
        region, endpoint = os.environ["AWS_REGION"], os.environ["AWS_ENDPOINT_URL"]
        config = S3ClientConfig(force_path_style=True)
        return S3FileSystem(
            region, S3Client(region, endpoint=endpoint, s3client_config=config), **options
        )
