"""Options for the tests of real faults, which run the programs that CKPT and CKPT_TRAINER name."""

import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("training")


def pytest_addoption(parser):
    parser.addoption("--trials", type=int, default=200, help="the number of SIGKILL trials")
    parser.addoption("--seed", type=int, default=1, help="of the moments of those kills")


@pytest.fixture
def memory():
    """A folder whose syncs cost nothing. They make no difference to a process that is killed."""
    with tempfile.TemporaryDirectory(prefix="libckpt-", dir="/dev/shm") as folder:
        yield Path(folder)
