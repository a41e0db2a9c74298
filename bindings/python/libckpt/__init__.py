"""Checkpoints for training: safetensors files, and the folder that they pile up in.

`Run` saves, resumes, ranks and prunes. For single files, `safe_open` and the modules `numpy`,
`torch`, `flax` and `paddle` stand in for those of the safetensors package.
"""

from ._checkpoint import Checkpoint
from ._errors import Error, SafetensorError
from ._files import verify
from ._native import VERSION, Score
from ._restore import Report, restore
from ._rng import rng
from ._run import Run, Verdict
from ._safe_open import safe_open

__version__ = VERSION

__all__ = [
    "Checkpoint",
    "Error",
    "Report",
    "Run",
    "SafetensorError",
    "Score",
    "Verdict",
    "restore",
    "rng",
    "safe_open",
    "verify",
]
