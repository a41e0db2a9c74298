"""What doc/examples/cuda.cu must do, on a simulated runtime or on a GPU."""

import os
import subprocess
from pathlib import Path

import libckpt.numpy
import numpy as np

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "doc/examples/cuda.cu"
LIBRARY = Path(os.environ["CKPT_LIBRARY"]).parent
LINK = [f"-I{ROOT / 'include'}", f"-L{LIBRARY}", "-lckpt"]


def assert_saves_and_resumes_right_values(program, folder, **variables):
    environment = {**os.environ, "LD_LIBRARY_PATH": str(LIBRARY), **variables}
    for steps in (7, 16):
        subprocess.run([program, folder, str(steps)], check=True, env=environment)

    goal = np.arange(100, dtype=np.float32)
    weights, momentum, checked = np.zeros_like(goal), np.zeros_like(goal), []
    for step in range(1, 17):
        momentum = np.float32(0.9) * momentum + (weights - goal)
        weights = weights - np.float32(0.001) * momentum
        if (checkpoint := folder / f"checkpoint-{step}").exists():
            checked.append(step)
            for item, wanted in (("model", weights), ("optimizer", momentum)):
                (saved,) = libckpt.numpy.load_file(checkpoint / f"{item}.safetensors").values()
                # A GPU fuses each multiplication with its addition.
                np.testing.assert_allclose(saved, np.resize(wanted, saved.shape), rtol=1e-4)
    assert checked == [10, 15, 16]
