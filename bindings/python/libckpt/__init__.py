"""Checkpoints for training: safetensors files, and the folder that they pile up in.

`Run` saves, resumes, ranks and prunes, and `sweep` keeps the best of many runs. For single files,
`safe_open` and the modules `numpy`, `torch`, `flax` and `paddle` stand in for those of the
safetensors package.
"""

import typing as _typing

from . import _errors, _native
from ._background import Job
from ._checkpoint import Checkpoint
from ._errors import Error, SafetensorError
from ._fallback import Fallback
from ._files import verify
from ._native import Difference, Score
from ._report import Report
from ._restore import restore
from ._rng import rng
from ._run import Run, Verdict
from ._safe_open import safe_open
from ._sweep import Leaderboard, Trial, sweep
from ._transforms import average, convert, diff

__version__ = _native.VERSION

if not _typing.TYPE_CHECKING:  # A checker would take every misspelt name for one of these.
    __getattr__ = _errors.class_named

__all__ = [
    "Checkpoint",
    "Difference",
    "Error",
    "Fallback",
    "Job",
    "Leaderboard",
    "Report",
    "Run",
    "SafetensorError",
    "Score",
    "Trial",
    "Verdict",
    "average",
    "convert",
    "diff",
    "restore",
    "rng",
    "safe_open",
    "sweep",
    "verify",
]
