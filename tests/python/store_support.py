"""Stores for the tests: a folder, fsspec's memory, and one that a test can hold up or break."""

import threading
import uuid
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from libckpt._native import stores

PATIENCE = 60  # Seconds, which only a failing test waits for.


class Unreliable(MemoryFileSystem):
    """Calls `hook(verb, path)` before each request."""

    protocol = "unreliable"
    hook = None

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("unreliable://"))

    def _ask(self, verb, path):
        if hook := Unreliable.hook:
            hook(verb, path)

    def pipe_file(self, path, *arguments, **keywords):
        self._ask("put", path)
        return super().pipe_file(path, *arguments, **keywords)

    def info(self, path, **keywords):
        self._ask("info", path)
        return super().info(path, **keywords)

    def cat_file(self, path, *arguments, **keywords):
        self._ask("get", path)
        return super().cat_file(path, *arguments, **keywords)

    def ls(self, path, *arguments, **keywords):
        self._ask("list", path)
        return super().ls(path, *arguments, **keywords)


fsspec.register_implementation("unreliable", Unreliable, clobber=True)


class Gate:
    """A hook that holds up the uploads of tensors until it is opened."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def __call__(self, verb, path):
        if verb == "put" and path.endswith(".safetensors"):
            self.reached.set()
            assert self.opened.wait(PATIENCE)


def refuse(verb, path):
    raise PermissionError("the keys have been revoked")


def refuse_tensors(verb, path):
    if verb == "put" and path.endswith(".safetensors"):
        refuse(verb, path)


@pytest.fixture
def unreliable():
    yield f"unreliable://{uuid.uuid4().hex}"
    hook, Unreliable.hook = Unreliable.hook, None
    if isinstance(hook, Gate):
        hook.opened.set()


@pytest.fixture(params=["file", "memory"])
def url(request, tmp_path):
    """Of an empty folder, in a store of C and in one of Python."""
    root = tmp_path if request.param == "file" else uuid.uuid4().hex
    return f"{request.param}://{root}/a b=é+%20[1]"


def write(url, data, **condition):
    stores.put(url, len(data), lambda offset, size: data[offset : offset + size], **condition)


def read(url):
    data = bytearray(stores.get(url).bytes)
    stores.get(url, 0, data)
    return bytes(data)


def names(url, flags=0):
    return sorted(each.name for each in stores.list_below(url, flags))


def upload(folder, url):
    """As `aws s3 sync` would."""
    for file in filter(Path.is_file, Path(folder).rglob("*")):
        write(f"{url}/{file.relative_to(folder)}", file.read_bytes())
    return url


def flip_in_store(url, position=-1):
    data = bytearray(read(url))
    data[position] ^= 1
    write(url, bytes(data))
