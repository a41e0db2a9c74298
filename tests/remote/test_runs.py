"""A run in a bucket, on each server and through each fault."""

import os
import shutil
import signal
import subprocess
import sys

import libckpt
import numpy as np
import pytest
import s3_proxy as faults
from s3_servers import SECRET_KEY, free_ports, variables
from safetensors.numpy import load_file

MIB = 1 << 20
POLICY = {"keep_last": 1, "keep_best": 1, "metric": "loss", "mode": "min"}
LOSSES = {1: 0.9, 2: 0.1, 3: 0.8, 4: 0.7}

with_conditions = pytest.mark.parametrize("server", ["minio", "seaweedfs"], indirect=True)


def state_at(step, moments=1000):
    random = np.random.default_rng(step)
    return {
        "model": {"weight": random.random(1000, np.float32)},
        "optimizer": {"moments": random.random(moments, np.float32)},
    }


def train(run, steps=LOSSES, moments=1000):
    with run:
        for step in steps:
            run.save(step, state_at(step, moments), metrics={"loss": LOSSES[step]})


def assert_resumes(run, step, moments=1000):
    state = state_at(0, moments)
    with run:
        assert run.resume(state).step == step
    np.testing.assert_equal(state, state_at(step, moments))


def lose_the_disk(tmp_path):
    for name in "out", "cache":
        shutil.rmtree(tmp_path / name, ignore_errors=True)


def steps_in(bucket, prefix="run"):
    folders = {key[len(prefix) + 1 :].partition("/")[0] for key in bucket.keys(prefix)}
    return sorted(int(name.removeprefix("checkpoint-")) for name in folders - {".ckpt"})


@pytest.fixture(params=["folder", "url"])
def open_run(request, tmp_path):
    """In both forms: a folder with a remote, and a URL alone."""
    if request.param == "url":
        return lambda url, **options: libckpt.Run(url, **POLICY, **options)
    return lambda url, **options: libckpt.Run(tmp_path / "out", remote=url, **POLICY, **options)


@with_conditions
def test_a_run_goes_on_from_an_empty_disk(bucket, open_run, tmp_path):
    url, moments = f"{bucket.url}/run", 3 * MIB
    with open_run(url) as run:
        assert run.resume(state_at(0)) is None
    train(open_run(url), [1, 2, 3], moments)
    assert steps_in(bucket) == [2, 3]
    lose_the_disk(tmp_path)
    assert_resumes(open_run(url), 3, moments)
    train(open_run(url), [4], moments)
    assert steps_in(bucket) == [2, 4]


def test_a_run_works_over_tls(bucket, tls_proxy, tmp_path):
    train(libckpt.Run(f"{bucket.url}/run", **POLICY))
    lose_the_disk(tmp_path)
    assert_resumes(libckpt.Run(f"{bucket.url}/run"), 4)


def test_exporting_the_best_fetches_no_optimizer(bucket, proxy, open_run, tmp_path):
    train(open_run(f"{bucket.url}/run"), moments=MIB)
    lose_the_disk(tmp_path)
    proxy.requests.clear()
    with open_run(f"{bucket.url}/run") as run:
        run.export(tmp_path / "release")
    exported = load_file(tmp_path / "release/model.safetensors")
    np.testing.assert_equal(exported, state_at(2)["model"])
    assert 4000 < sum(request.bytes_down for request in proxy.requests) < MIB


@with_conditions
def test_odd_names_work_in_the_url_and_in_a_checkpoint(bucket, open_run, tmp_path):
    prefix, name = "lr=0.1 a+b/100% é?#&<", "notes +=%41 模型.txt"
    with open_run(f"{bucket.url}/{prefix}") as run:
        for step, loss in LOSSES.items():
            run.save(step, state_at(step), metrics={"loss": loss}, files=[{name: b"kept"}])
    assert steps_in(bucket, prefix) == [2, 4]
    lose_the_disk(tmp_path)
    with open_run(f"{bucket.url}/{prefix}") as run:
        assert run.resume(state_at(0)).file(name).read_bytes() == b"kept"


@pytest.mark.parametrize(
    "fault", ["slow_down", "error_in_200", "lose_request", "lose_reply", "cut_body"]
)
def test_a_run_outlasts_a_fault_of_every_request(bucket, proxy, tmp_path, fault):
    seen = set()

    def is_first(request):
        """Of its kind. A second attempt is not, and a later change of the head is."""
        kind = request.method, request.target, request.headers.get("if-match")
        return kind not in seen and not seen.add(kind)

    url, moments = f"{bucket.url}/run", 3 * MIB
    rule = proxy.inject(getattr(faults, fault), times=None, when=is_first)
    train(libckpt.Run(url, **POLICY), [2, 3, 4], moments)
    assert steps_in(bucket) == [2, 4] and rule.hits > 20
    lose_the_disk(tmp_path)
    assert_resumes(libckpt.Run(url), 4, moments)


@pytest.mark.parametrize("fault", [faults.stall, faults.stall_in_body])
def test_a_run_outlasts_stalls(bucket, proxy, tmp_path, monkeypatch, fault):
    monkeypatch.setenv("CKPT_STORE_TIMEOUT", "1")
    rules = proxy.inject(faults.stall, "put", "model"), proxy.inject(fault, "get", "model")
    train(libckpt.Run(f"{bucket.url}/run", **POLICY), [1])
    lose_the_disk(tmp_path)
    assert_resumes(libckpt.Run(f"{bucket.url}/run"), 1)
    assert [rule.hits for rule in rules] == [1, 1]


@pytest.mark.parametrize("fault", [faults.denied, faults.expired, faults.slow_down])
@pytest.mark.parametrize("key", ["head", "checkpoint-4"])
def test_a_failing_store_is_neither_empty_nor_damaged(
    bucket, proxy, open_run, tmp_path, monkeypatch, fault, key
):
    url = f"{bucket.url}/run"
    train(open_run(url))
    lose_the_disk(tmp_path)
    monkeypatch.setenv("CKPT_STORE_ATTEMPTS", "1")
    proxy.inject(fault, "get", key, times=None)
    with pytest.raises(libckpt.Error) as raised:
        open_run(url).resume(state_at(0))
    assert raised.value.status == "io"
    proxy.rules.clear()
    assert_resumes(open_run(url), 4)


def test_an_upload_that_fails_is_raised_and_made_up_for(bucket, proxy, tmp_path):
    run = libckpt.Run(tmp_path / "out", remote=f"{bucket.url}/run", **POLICY)
    proxy.inject(faults.expired, "put", "checkpoint", times=None)
    run.save(1, state_at(1), metrics={"loss": 1})
    with pytest.raises(PermissionError, match="ExpiredToken"):
        run.wait()
    proxy.rules.clear()
    run.close()
    lose_the_disk(tmp_path)
    assert_resumes(libckpt.Run(f"{bucket.url}/run"), 1)


@pytest.mark.parametrize("first_call", ["resume", "save"])
@pytest.mark.parametrize("wrong", ["bucket", "access key", "secret key", "region", "endpoint"])
def test_a_wrong_setting_fails_the_first_call(
    start_server, open_run, monkeypatch, wrong, first_call
):
    bucket = start_server("minio", region="eu-north-1").new_bucket()
    changes = {
        "access key": {"AWS_ACCESS_KEY_ID": "mistyped"},
        "secret key": {"AWS_SECRET_ACCESS_KEY": SECRET_KEY + "x"},
        "region": {"AWS_REGION": "us-west-2"},
        "endpoint": {"AWS_ENDPOINT_URL": f"http://127.1:{free_ports(1)[0]}"},
    }
    for name, value in (variables(bucket.server.endpoint) | changes.get(wrong, {})).items():
        monkeypatch.setenv(name, value)
    run = open_run("s3://absent/run" if wrong == "bucket" else f"{bucket.url}/run")
    with pytest.raises(libckpt.Error, match=f"the {wrong}") as raised:
        if first_call == "resume":
            run.resume(state_at(0))
        else:
            run.save(1, state_at(1), metrics={"loss": 1})
    assert raised.value.status == "io" and SECRET_KEY not in str(raised.value)
    assert "tried" not in str(raised.value) and bucket.keys() == []


@pytest.mark.parametrize("server", ["rclone"], indirect=True)
def test_a_server_that_ignores_conditions_needs_a_single_writer(bucket, open_run, tmp_path):
    url = f"{bucket.url}/run"
    for _ in range(2):
        with pytest.raises(libckpt.Error, match="(?i)single.writer"):
            train(open_run(url))
    assert steps_in(bucket) == []
    lose_the_disk(tmp_path)
    train(open_run(url, single_writer=True))
    assert steps_in(bucket) == [2, 4]
    lose_the_disk(tmp_path)
    assert_resumes(open_run(url), 4)


TRANSFER = """
import sys, numpy, libckpt
weight, moments = numpy.zeros((2, 1000), numpy.float32)
state = {"model": {"weight": weight}, "optimizer": {"moments": moments}}
try:
    with libckpt.Run(sys.argv[1]) as run:
        run.resume(state) if sys.argv[2] == "get" else run.save(5, state)
except KeyboardInterrupt:
    sys.exit(7)
"""


@pytest.mark.parametrize("operation", ["put", "get"])
def test_ctrl_c_ends_a_stalled_transfer(bucket, proxy, tmp_path, operation):
    url = f"{bucket.url}/run"
    train(libckpt.Run(url, **POLICY))
    lose_the_disk(tmp_path)
    proxy.inject(faults.stall, operation, "optimizer", times=None)
    child = subprocess.Popen(
        [sys.executable, "-c", TRANSFER, url, operation],
        env=os.environ | {"CKPT_STORE_TIMEOUT": "100000"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        assert proxy.stalled.wait(60)
        child.send_signal(signal.SIGINT)
        assert child.wait(60) == 7
    finally:
        child.kill()
    proxy.rules.clear()
    lose_the_disk(tmp_path)
    assert_resumes(libckpt.Run(url), 4)


def test_a_machine_without_libcurl_does_not_start_afresh(bucket, tmp_path):
    for name in "libcurl.so.4", "libcurl-gnutls.so.4":
        (tmp_path / name).touch()
    ended = subprocess.run(
        [sys.executable, "-c", TRANSFER, f"{bucket.url}/run", "get"],
        env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 1 and "install libcurl4" in ended.stderr
