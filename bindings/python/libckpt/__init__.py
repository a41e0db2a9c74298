"""Checkpoints for training: safetensors files, and the folder that they pile up in.

`Run` saves, resumes, ranks and prunes, and `sweep` keeps the best of many runs. For single files,
`safe_open`, `serialize`, `deserialize` and the modules `numpy`, `torch`, `flax` and `paddle` are
drop-in replacements for those of the safetensors package.
"""

import sys as _sys
import typing as _typing

from . import _native
from ._files.checkpoint import Checkpoint
from ._files.files import verify
from ._files.raw import TensorSpec, deserialize, serialize, serialize_file
from ._files.safe_open import safe_open
from ._native import Difference, Report, Score
from ._native import errors as _errors
from ._native.errors import Error, SafetensorError
from ._restore.restore import restore
from ._restore.transforms import average, convert, diff
from ._run.background import Job
from ._run.catalog import Verdict
from ._run.fallback import Fallback
from ._run.run import Run
from ._run.sweep import Leaderboard, Trial, sweep
from ._state.objects import register
from ._state.rng import rng
from ._state.trainable import trainable

__version__ = _native.VERSION

if not _typing.TYPE_CHECKING:  # A type checker would then accept every misspelt name.
    __getattr__ = _errors.error_class

# Pickles of errors and of `rng` that version 1.0 wrote name these modules.
_sys.modules[f"{__name__}._errors"] = _errors
_sys.modules[f"{__name__}._rng"] = _sys.modules[type(rng).__module__]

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
    "TensorSpec",
    "Trial",
    "Verdict",
    "average",
    "convert",
    "deserialize",
    "diff",
    "register",
    "restore",
    "rng",
    "safe_open",
    "serialize",
    "serialize_file",
    "sweep",
    "trainable",
    "verify",
]
