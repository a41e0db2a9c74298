"""Where the programs under test are, and running them."""

import os
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = Path(os.environ["CKPT_LIBRARY"]).resolve().parents[1]
INTERPRETERS = {"5.4": "lua5.4", "jit": "luajit"}


def output(*command, **options):
    """What a command prints. It must succeed."""
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
