"""libckpt.h for Python, with its errors and progress. Nothing outside this folder uses ctypes."""

from . import constants, stores
from .calls import logger, options, parse_size
from .checks import set_check
from .devices import Device
from .dicts import Columns, Dict
from .evaluations import Evaluation
from .fallbacks import Candidate, Fill, choose_fallback
from .groups import Group, on_saving_thread
from .library import VERSION
from .paths import detect_format, is_url, local_path, sync
from .placing import place_tensors
from .readers import Finding, Reader, ReportHandle, check_restore, verify
from .report import Report
from .rules import Rules, load_rules
from .runs import (
    Checkpoint,
    CheckpointInfo,
    Job,
    Run,
    Score,
    Staging,
    State,
    Verdict,
    default_role,
    export_options,
    load_policy,
    policy,
)
from .structs import Options, Policy
from .sweeps import Trial, sweep
from .tensors import (
    Block,
    Bytes,
    Entry,
    QueuedTransfer,
    Transfer,
    View,
    dtype_bits,
    dtype_name,
    parse_dtype,
)
from .text import Path, encode_path
from .transforms import Difference, average, diff
from .trees import Key, Node, Tree, unflatten

__all__ = [
    "VERSION",
    "Block",
    "Bytes",
    "Candidate",
    "Checkpoint",
    "CheckpointInfo",
    "Columns",
    "Device",
    "Dict",
    "Difference",
    "Entry",
    "Evaluation",
    "Fill",
    "Finding",
    "Group",
    "Job",
    "Key",
    "Node",
    "Options",
    "Path",
    "Policy",
    "QueuedTransfer",
    "Reader",
    "Report",
    "ReportHandle",
    "Rules",
    "Run",
    "Score",
    "Staging",
    "State",
    "Transfer",
    "Tree",
    "Trial",
    "Verdict",
    "View",
    "average",
    "check_restore",
    "choose_fallback",
    "constants",
    "default_role",
    "detect_format",
    "diff",
    "dtype_bits",
    "dtype_name",
    "encode_path",
    "export_options",
    "is_url",
    "load_policy",
    "load_rules",
    "local_path",
    "logger",
    "on_saving_thread",
    "options",
    "parse_dtype",
    "parse_size",
    "place_tensors",
    "policy",
    "set_check",
    "stores",
    "sweep",
    "sync",
    "unflatten",
    "verify",
]
