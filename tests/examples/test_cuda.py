"""doc/examples/cuda.cu, on a simulated runtime."""

import re
import subprocess
from pathlib import Path

import pytest
from cuda_training import EXAMPLE, LINK, assert_saves_and_resumes_right_values


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    source = re.sub(r"(\w+)<<<(.*?)>>>", r"simulated_launch(\1, \2)", EXAMPLE.read_text())
    (folder / "train.cpp").write_text(source)
    runtime = Path(__file__).with_name("simulated")
    flags = ["-std=c++17", "-O1", "-pthread", "-Wall", "-Wextra", "-Werror", f"-I{runtime}"]
    subprocess.run(["c++", *flags, "train.cpp", "-o", "train", *LINK], cwd=folder, check=True)
    return folder / "train"


@pytest.mark.parametrize("eager", ["0", "1"], ids=["late kernels", "early kernels"])
def test_each_checkpoint_holds_the_values_of_its_step(program, tmp_path, eager):
    assert_saves_and_resumes_right_values(program, tmp_path, EAGER_KERNELS=eager)
