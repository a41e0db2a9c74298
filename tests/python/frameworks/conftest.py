"""One thread for torch, here and in the processes that the tests start.

The bits of a result depend on the number of threads, and importing Paddle changes that number for
child processes alone. More threads would only slow these tiny models.
"""

import logging
import os

import pytest
import torch
import torch._lazy.ts_backend

os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def only_warnings_are_logged():
    """Importing Paddle, or running an example, lowers a level for every test that comes after."""
    logging.getLogger().setLevel(logging.WARNING)
    logging.getLogger("libckpt").setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def device():
    """A real device without host addresses, that needs no GPU."""
    torch._lazy.ts_backend.init()
    return "lazy"
