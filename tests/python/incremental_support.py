"""What the checkpoints of an incremental run share."""

import json
import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def memory():
    """One without reflinks, so that whatever is shared shows as a hard link."""
    with tempfile.TemporaryDirectory(prefix="libckpt-", dir="/dev/shm") as name:
        yield Path(name)


def space(folder):
    """The bytes of the files under `folder`, each counted once."""
    files = (path.stat() for path in folder.rglob("*") if path.is_file())
    return sum({each.st_ino: each.st_size for each in files}.values())


def _shards(checkpoint, item):
    index = checkpoint.path / f"{item}.safetensors.index.json"
    return json.loads(index.read_text())["weight_map"] if index.exists() else {}


def shard_mates(checkpoint, tensor, item="model"):
    """The names in the shard that holds `tensor`."""
    shards = _shards(checkpoint, item)
    return {name for name, shard in shards.items() if shard == shards[tensor]}


def shared(checkpoint, earlier, item="model"):
    """The names of the tensors whose shard is also a file of `earlier`."""
    inodes = {path.stat().st_ino for path in earlier.path.iterdir()}
    shards = _shards(checkpoint, item).items()
    return {name for name, shard in shards if (checkpoint.path / shard).stat().st_ino in inodes}
