"""One thread for torch, here and in the processes that the tests start.

The bits of a result depend on the number of threads, and importing Paddle changes that number for
child processes alone. More threads would only slow these tiny models.
"""

import gc
import logging
import os
from pathlib import Path

import pytest
import torch
import torch._lazy.ts_backend

os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
torch.set_num_threads(1)

STARTUP = str(Path(__file__).with_name("startup"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), STARTUP]))


def pytest_collectstart():
    """What the files so far have imported stays, so no collection need walk it again."""
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def collections_pass_over_the_frameworks():
    """Each training of a Trainer collects garbage, which takes a second if it walks them too."""
    gc.collect()
    gc.freeze()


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
