"""doc/examples/cuda.cu on a real GPU."""

import runpy
import subprocess
from pathlib import Path

CHECKS = runpy.run_path(str(Path(__file__).parents[1] / "examples/cuda_training.py"))


def test_each_checkpoint_holds_the_values_of_its_step(tmp_path):
    command = ["nvcc", "-arch=native", CHECKS["EXAMPLE"], "-o", tmp_path / "train", *CHECKS["LINK"]]
    subprocess.run(command, check=True)
    CHECKS["assert_saves_and_resumes_right_values"](tmp_path / "train", tmp_path / "out")
