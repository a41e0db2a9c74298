"""Python on a real server: s3:// with botocore's keys, and s3fs behind the store of fsspec."""

import datetime
import gc
import json
import multiprocessing
import os
import sys

import libckpt
import numpy as np
import pytest
import s3_proxy
import s3_servers
from libckpt._native import constants as c
from libckpt._native import stores
from libckpt._stores import fsspec_store
from libckpt.numpy import load_file, save_file
from run_support import at, steps
from store_support import names, read, write

PROCESS = """
import json, pathlib, sys
log = pathlib.Path(sys.argv[1])
log.write_text(log.read_text() + "x")
print(pathlib.Path(sys.argv[2]).read_text())
"""


@pytest.fixture(autouse=True)
def new_filesystems():
    """One of s3fs remembers the endpoint that it was made with."""
    fsspec_store._idle.clear()


@pytest.fixture
def s3a(bucket):
    return bucket.url.replace("s3://", "s3a://")


class Profile:
    """Keys that only a credential_process has."""

    def __init__(self, folder):
        self._log, self.answer = folder / "log", folder / "answer.json"
        self._log.write_text("")
        (folder / "keys.py").write_text(PROCESS)
        self.config = folder / "config"
        command = f"{sys.executable} {folder}/keys.py {self._log} {self.answer}"
        self.config.write_text(f"[default]\ncredential_process = {command}\n")
        self.give()

    def give(self, **more):
        keys = {"AccessKeyId": s3_servers.ACCESS_KEY, "SecretAccessKey": s3_servers.SECRET_KEY}
        self.answer.write_text(json.dumps({"Version": 1, **keys, **more}))

    @property
    def calls(self):
        return len(self._log.read_text())


@pytest.fixture
def profile(bucket, tmp_path, monkeypatch):
    made = Profile(tmp_path)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(made.config))
    return made


def test_botocores_keys_are_got_once_and_again_when_refused(bucket, proxy, profile, tmp_path):
    with libckpt.Run(tmp_path / "out", remote=f"{bucket.url}/run") as run:
        run.save(1, at(1))
    assert profile.calls == 1
    proxy.inject(s3_proxy.expired, "get")
    assert (steps(libckpt.Run(f"{bucket.url}/run")), profile.calls) == ([1], 2)


def test_keys_that_are_about_to_expire_are_renewed(bucket, profile):
    soon = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(minutes=5)
    profile.give(Expiration=soon.isoformat())
    write(f"{bucket.url}/a", b"x")
    profile.give(Expiration="2999-01-01T00:00:00Z")
    before = profile.calls
    assert read(f"{bucket.url}/a") == b"x" and profile.calls == before + 1


def test_a_failure_to_get_keys_is_named_and_is_no_empty_run(bucket, profile, monkeypatch):
    profile.give(Version=2)
    with pytest.raises(PermissionError, match="botocore.*Unsupported version") as caught:
        libckpt.Run(f"{bucket.url}/run").resume(at(0))
    assert s3_servers.SECRET_KEY not in str(caught.value)
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    with pytest.raises(OSError, match="AWS_ACCESS_KEY_ID"):
        libckpt.Run(f"{bucket.url}/run").resume(at(0))


def test_a_run_through_s3fs_is_the_same_run_as_through_s3(bucket, s3a, tmp_path):
    name = "lr=0.1 é+%[1]"
    with libckpt.Run(tmp_path / "a", remote=f"{s3a}/{name}", keep_last=2) as run:
        assert run.resume(at(0)) is None
        for step in (1, 2, 3):
            run.save(step, at(step))
        run.wait()
        with libckpt.Run(f"{bucket.url}/{name}") as other:
            assert other.resume(at(0)).step == 3
            other.save(4, at(4))
        with pytest.raises(ValueError) as caught:
            run.save(5, at(5))
            run.wait()
        assert caught.value.status == "mismatch"
        run._handle.close()
    assert steps(libckpt.Run(f"{s3a}/{name}")) == [2, 3, 4]


def test_s3fs_checks_conditions_and_remembers_no_listing(bucket, s3a):
    write(f"{s3a}/d/a", b"1", flags=c.STORE_IF_ABSENT)
    assert names(f"{s3a}/d") == ["a"]
    version = stores.get(f"{s3a}/d/a").version.encode()
    write(f"{s3a}/d/a", b"2", version=version)
    for condition in ({"flags": c.STORE_IF_ABSENT}, {"version": version}):
        with pytest.raises(ValueError, match="written meanwhile"):
            write(f"{s3a}/d/a", b"3", **condition)
    bucket.write("d/e/b", b"")
    bucket.write("d/", b"")
    assert (names(f"{s3a}/d"), names(s3a, c.STORE_RECURSIVE)) == (["a", "e"], ["d/a", "d/e/b"])
    assert read(f"{s3a}/d/a") == b"2"


def test_a_put_through_s3fs_that_fails_publishes_nothing(bucket, s3a):
    def give(offset, size):
        if offset >= limit:
            raise KeyboardInterrupt
        return bytes(size)

    for limit in (4 << 20, 56 << 20):  # noqa: B007  Before the first part, and after it.
        with pytest.raises(KeyboardInterrupt):
            stores.put(f"{s3a}/a", 60 << 20, give)
        gc.collect()
        assert not bucket.keys() and not bucket.unfinished()


@pytest.mark.parametrize(
    "use",
    [
        read,
        names,
        stores.remove,
        lambda url: names(url, c.STORE_RECURSIVE),
        lambda url: write(url, b"x"),
        lambda url: write(url, b"x", flags=c.STORE_IF_ABSENT),
    ],
)
def test_s3fs_takes_no_missing_bucket_or_wrong_key_for_an_absence(s3a, use, monkeypatch):
    with pytest.raises(OSError, match="there is no bucket") as caught:
        use(f"{s3a}-absent/a")
    assert caught.value.status == "io"
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(PermissionError):
        use(f"{s3a}/a")


@pytest.mark.parametrize("scheme", ["s3", "s3a"])
def test_a_whole_bucket_may_be_a_model_folder(bucket, scheme, tmp_path):
    np.savez(tmp_path / "model.npz", **at(7)["model"])
    bucket.write("model.npz", (tmp_path / "model.npz").read_bytes())
    assert not libckpt.diff(bucket.url.replace("s3", scheme, 1), tmp_path / "model.npz")


def check_file(url):
    assert load_file(url)["w"].sum() == 3


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("scheme", ["s3", "s3a"])
def test_a_forked_child_reads_and_leaves_its_parent_connected(bucket, profile, scheme):
    url = bucket.url.replace("s3", scheme, 1) + "/a.safetensors"
    save_file({"w": np.ones(3)}, url)
    (child := multiprocessing.get_context("fork").Process(target=check_file, args=[url])).start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
    check_file(url)
