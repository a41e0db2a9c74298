"""The tests of tests/gpu on the simulated device, in a process whose accelerator it can become."""

import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "gpu"


def test_the_scenarios_pass_on_the_simulated_accelerator(tmp_path):
    command = [sys.executable, "-m", "pytest", FOLDER, "--simulated", f"--basetemp={tmp_path}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
