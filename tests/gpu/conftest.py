"""The accelerator that these tests run on: the real one, or with --simulated, simulated.cpp."""

import signal

import accelerator
import pytest
import simulated
import torch

# These count and break things that only the simulated device lets them.
collect_ignore = ["test_simulated_only.py"]
collect_ignore_glob = ["test_cuda_*.py"]


def pytest_addoption(parser):
    parser.addoption("--simulated", action="store_true", help="use the simulated accelerator")


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    if config.getoption("--simulated"):
        simulated.install()
        simulated.counter("scribbles").value = 1
        collect_ignore.clear()
    elif not torch.accelerator.is_available():
        raise pytest.UsageError(
            f"torch {torch.__version__} finds no accelerator here, and these tests need one; "
            "add --simulated to run them on the simulated device"
        )
    if torch.version.cuda and not simulated.is_installed():
        collect_ignore_glob.clear()


@pytest.fixture
def device():
    """The last one, which is not the current one if there are several."""
    torch.manual_seed(0)
    yield accelerator.devices()[-1]
    accelerator.synchronize()
