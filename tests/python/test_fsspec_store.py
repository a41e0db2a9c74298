"""The store of fsspec keeps the promises of store.h, on each kind of backend."""

import concurrent.futures
import errno
import os
import signal
import subprocess
import sys
import threading
import uuid

import fsspec
import libckpt
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem
from libckpt._native import constants as c
from libckpt._native import stores
from store_support import PATIENCE, Unreliable, names, read, write

BIG = bytes(range(251)) * 40_000  # Three chunks of a put.


class Wrapped(DirFileSystem):
    """A backend that libckpt knows nothing of. Like most, it remembers its listings."""

    protocol = "wrapped"
    async_impl = False
    hook = None

    def __init__(self, **options):
        super().__init__("/", LocalFileSystem(), **options)

    def ls(self, path, detail=True, **keywords):
        if Wrapped.hook:
            Wrapped.hook(path)
        if path not in self.dircache:
            self.dircache[path] = super().ls(path, detail=True, **keywords)
        return self.dircache[path]

    def _join(self, path):
        return "/" + self._strip_protocol(path).lstrip("/")

    def _relpath(self, path):
        return path


fsspec.register_implementation("wrapped", Wrapped, clobber=True)


@pytest.fixture(params=["memory", "local", "wrapped"])
def root(request, tmp_path):
    place = uuid.uuid4().hex if request.param == "memory" else tmp_path
    return f"{request.param}://{place}/a b=é::%20"


def test_an_object_is_put_read_by_ranges_listed_and_removed(root):
    assert names(root) == []
    write(f"{root}/d/big", BIG)
    write(f"{root}/empty", b"")
    assert (read(f"{root}/d/big"), read(f"{root}/empty")) == (BIG, b"")
    tail = bytearray(10)
    assert stores.get(f"{root}/d/big", len(BIG) - 3, tail).bytes == len(BIG)
    assert tail == BIG[-3:] + bytes(7)
    listed = sorted(stores.list_below(root))
    assert [(each.name, each.is_folder) for each in listed] == [("d", True), ("empty", False)]
    assert listed[1].time > 0
    assert names(root, c.STORE_RECURSIVE) == ["d/big", "empty"]
    assert names(f"{root}/empty") == []
    for _ in range(2):
        stores.remove(f"{root}/empty")
    for absent in ("empty", "d", "d/big/below"):
        with pytest.raises(FileNotFoundError, match=absent):
            stores.get(f"{root}/{absent}")
    assert names(root) == ["d"]


def test_a_checkpoints_folders_go_with_its_last_object(root):
    for name in ("a", "b"):
        write(f"{root}/checkpoint-1/id/{name}", b"x")
    stores.remove(f"{root}/checkpoint-1/id/a")
    assert names(root, c.STORE_RECURSIVE) == ["checkpoint-1/id/b"]
    stores.remove(f"{root}/checkpoint-1/id/b")
    assert names(root) == []


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_a_put_that_fails_midway_leaves_the_old_object_and_no_debris(root, failure):
    def give(offset, size):
        assert read(f"{root}/a") == b"old"
        if offset:
            raise failure
        return BIG[:size]

    write(f"{root}/a", b"old")
    with pytest.raises(failure):
        stores.put(f"{root}/a", len(BIG), give)
    assert read(f"{root}/a") == b"old"
    assert (names(root), names(root, c.STORE_UNFINISHED)) == (["a"], [])


def test_what_a_killed_put_has_left_is_listed_only_as_unfinished(tmp_path):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/.ckpt-put-1").write_bytes(b"half")
    assert names(f"local://{tmp_path}", c.STORE_RECURSIVE) == []
    assert names(f"local://{tmp_path}", c.STORE_UNFINISHED) == ["d/.ckpt-put-1"]


def test_conditions_hold_in_memory_between_threads():
    url = f"memory://{uuid.uuid4().hex}/counter"
    write(url, b"%08d" % 0, flags=c.STORE_IF_ABSENT)
    with pytest.raises(ValueError, match="written meanwhile"):
        write(url, b"again", flags=c.STORE_IF_ABSENT)

    def count(_):
        while True:
            found = stores.get(url, 0, data := bytearray(8))
            try:
                return write(url, b"%08d" % (int(data) + 1), version=found.version.encode())
            except libckpt.Error as error:
                assert error.status == "mismatch"

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(100)))
    assert int(read(url)) == 100


@pytest.mark.parametrize("scheme", ["local", "wrapped"])
def test_a_backend_without_conditions_says_so(tmp_path, scheme):
    with pytest.raises(ValueError, match="conditional") as caught:
        write(f"{scheme}://{tmp_path}/a", b"x", flags=c.STORE_IF_ABSENT)
    assert caught.value.status == "invalid" and not os.listdir(tmp_path)


def caused(error, cause):
    error.__cause__ = cause
    return error


def answered(status):
    return type("ResponseError", (Exception,), {"status": status})(f"status {status}")


@pytest.mark.parametrize(
    "error, number, attempts",
    [
        (PermissionError("denied"), errno.EACCES, 1),
        (caused(FileNotFoundError("a"), answered(403)), errno.EACCES, 1),
        (caused(FileNotFoundError("a"), answered(400)), errno.EIO, 1),
        (KeyError("a fault of the backend"), errno.EIO, 1),
        (caused(FileNotFoundError("a"), ConnectionResetError()), errno.EHOSTDOWN, 2),
        (TimeoutError(), errno.EHOSTDOWN, 2),
        (answered(503), errno.EHOSTDOWN, 2),
    ],
)
@pytest.mark.parametrize("verb", [stores.get, stores.list_below])
def test_a_failure_is_no_absence_and_one_that_may_pass_is_retried(
    unreliable, monkeypatch, verb, error, number, attempts
):
    calls = []

    def fail(*request):
        calls.append(request)
        raise error

    monkeypatch.setenv("CKPT_STORE_ATTEMPTS", "2")
    Unreliable.hook = fail
    with pytest.raises(OSError, match=f"{unreliable}/a: {type(error).__name__}") as caught:
        verb(f"{unreliable}/a")
    assert (caught.value.status, caught.value.errno, len(calls)) == ("io", number, attempts)


def test_a_signed_url_reaches_no_message(unreliable):
    def fail(verb, path):
        raise RuntimeError("GET /a?sig=SECRET&se=1 failed")

    Unreliable.hook = fail
    with pytest.raises(OSError, match=r"GET /a\?\.\.\. failed"):
        stores.get(f"{unreliable}/a")


def test_bytes_never_come_with_another_objects_version(unreliable):
    def replace(verb, path):
        if verb == "get":
            Unreliable.hook = None
            write(f"{unreliable}/a", b"new")

    write(f"{unreliable}/a", b"old")
    Unreliable.hook = replace
    found = stores.get(f"{unreliable}/a", 0, data := bytearray(3))
    assert (data, found) == (b"new", stores.get(f"{unreliable}/a"))


def test_ctrl_c_leaves_a_backend_that_hangs(tmp_path, monkeypatch):
    released, returned = threading.Event(), []

    def hang(path):
        os.kill(os.getpid(), signal.SIGINT)
        returned.append(released.wait(PATIENCE))

    monkeypatch.setattr(Wrapped, "hook", hang)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            names(f"wrapped://{tmp_path}")
        assert not returned
    finally:
        released.set()
        signal.signal(signal.SIGINT, before)


def test_an_absent_backend_is_named(monkeypatch):
    entry = {"class": "no_such_package.FileSystem", "err": "Install no_such_package"}
    monkeypatch.setitem(sys.modules["fsspec.registry"].known_implementations, "absent", entry)
    with pytest.raises(ValueError, match="absent://.*Install no_such_package"):
        stores.get("absent://bucket/a")
    with pytest.raises(ValueError, match="neither libckpt nor fsspec has a store for tpyo://"):
        stores.get("tpyo://bucket/a")


def test_fsspec_and_botocore_are_imported_only_when_needed(tmp_path):
    program = f"""
import sys, libckpt.numpy
from libckpt._native import stores
stores.list_below("file://{tmp_path}")
assert not {{"fsspec", "botocore"}} & sys.modules.keys()
sys.modules["fsspec"] = None
stores.get("memory://a/b")
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "for memory://, run `pip install fsspec`" in ended.stderr.splitlines()[-1]
