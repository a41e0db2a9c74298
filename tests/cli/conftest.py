"""Fixtures for the tests of the ckpt program, which CKPT names."""

import os

import pytest

pytest.register_assert_rewrite("support", "terminals")

from support import BY_LOSS, make_run  # noqa: E402


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CKPT_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def run(tmp_path):
    """Five checkpoints whose stored policy ranks by loss, and has no rules."""
    return make_run(tmp_path / "run", **BY_LOSS)


@pytest.fixture
def bare_run(tmp_path):
    """The same checkpoints, without a stored policy."""
    return make_run(tmp_path / "bare")


@pytest.fixture
def file(tmp_path):
    """Where a test may write a safetensors file."""
    return tmp_path / "model.safetensors"


@pytest.fixture
def terminal():
    screen, device = os.openpty()
    yield screen, device
    os.close(screen)
    os.close(device)
