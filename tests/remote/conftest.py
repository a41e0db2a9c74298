"""Servers that start when a test first needs them, and a new bucket for each test."""

import contextlib
import functools
import os
import shutil

import pytest
import s3_servers
from s3_proxy import Proxy

s3_servers.isolate(os.environ)


def pytest_addoption(parser):
    parser.addoption("--trials", type=int, default=200, help="the number of SIGKILLs for each run")
    parser.addoption("--seed", type=int, default=1, help="of the moments of those kills")


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("CKPT_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def start_server(tmp_path_factory):
    with contextlib.ExitStack() as stack:

        @functools.cache
        def start(name, **options):
            folder = tmp_path_factory.mktemp(name)
            stack.callback(shutil.rmtree, folder)
            return stack.enter_context(getattr(s3_servers, name)(folder, **options))

        yield start


@pytest.fixture
def server(request, start_server):
    """MinIO, unless the test is parametrized indirectly with "seaweedfs" or "rclone"."""
    return start_server(getattr(request, "param", "minio"))


@pytest.fixture
def bucket(server, monkeypatch):
    """An empty bucket. The AWS variables lead to its server, in child processes too."""
    for name, value in s3_servers.variables(server.endpoint).items():
        monkeypatch.setenv(name, value)
    return server.new_bucket()


@pytest.fixture
def proxy(bucket, monkeypatch):
    """Stands between libckpt and the bucket."""
    with Proxy(bucket.server.endpoint) as started:
        monkeypatch.setenv("AWS_ENDPOINT_URL", started.endpoint)
        yield started


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    return s3_servers.Certificate.make(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def tls_proxy(bucket, certificate, monkeypatch):
    with Proxy(bucket.server.endpoint, certificate=certificate) as started:
        monkeypatch.setenv("AWS_ENDPOINT_URL", started.endpoint)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate.path))
        yield started
