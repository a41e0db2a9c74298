"""libckpt.h for Python. Nothing outside this package uses ctypes."""

from . import constants
from .calls import logger, options, parse_size
from .dicts import Columns, Dict
from .library import VERSION
from .readers import Finding, Reader, Report, verify
from .runs import (
    Checkpoint,
    CheckpointInfo,
    Run,
    Score,
    Staging,
    State,
    Verdict,
    export_options,
    load_policy,
    policy,
)
from .structs import Options, Policy
from .tensors import Bytes, Entry, Transfer, View, dtype_bits, dtype_name, parse_dtype
from .text import Path
from .trees import Key, Node, Tree, unflatten

__all__ = [
    "VERSION",
    "Bytes",
    "Checkpoint",
    "CheckpointInfo",
    "Columns",
    "Dict",
    "Entry",
    "Finding",
    "Key",
    "Node",
    "Options",
    "Path",
    "Policy",
    "Reader",
    "Report",
    "Run",
    "Score",
    "Staging",
    "State",
    "Transfer",
    "Tree",
    "Verdict",
    "View",
    "constants",
    "dtype_bits",
    "dtype_name",
    "export_options",
    "load_policy",
    "logger",
    "options",
    "parse_dtype",
    "parse_size",
    "policy",
    "unflatten",
    "verify",
]
