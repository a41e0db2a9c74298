"""Fixtures for the tests of the ckpt program, which CKPT names."""

import pytest

pytest.register_assert_rewrite("support")

from support import BY_LOSS, make_run  # noqa: E402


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
