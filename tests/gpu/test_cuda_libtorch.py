"""libckpt_torch.hpp with tensors on a GPU. libtorch.cpp is the loop."""

import os
import subprocess
from pathlib import Path

import libckpt
import torch
from training import assert_same, saved

SOURCE = Path(__file__).with_name("libtorch.cpp")
ROOT = SOURCE.parents[2]


def test_a_loop_on_its_own_stream_resumes_bit_for_bit(tmp_path):
    wheel, library = Path(torch.__file__).parent, Path(os.environ["CKPT_LIBRARY"]).resolve()
    command = [
        *("c++", "-std=c++20", SOURCE, "-o", tmp_path / "train", "-Wall", "-Wextra", "-Werror"),
        *("-I", ROOT / "include", "-I", ROOT / "bindings/cpp"),
        *("-isystem", wheel / "include", "-isystem", wheel / "include/torch/csrc/api/include"),
        *(
            library,
            "-L",
            wheel / "lib",
            "-Wl,--no-as-needed",
            "-ltorch_cuda",
            "-ltorch_cpu",
            "-lc10",
        ),
        f"-Wl,-rpath,{library.parent}:{wheel / 'lib'}",
    ]
    subprocess.run(command, check=True)
    for name, steps, seed in (("whole", "4", "1"), ("parts", "2", "1"), ("parts", "4", "2")):
        subprocess.run([tmp_path / "train", tmp_path / name, steps, seed], check=True)
    whole, parts = (libckpt.Run(tmp_path / name).latest() for name in ("whole", "parts"))
    assert whole.step == 4
    assert_same(saved(parts), saved(whole))
