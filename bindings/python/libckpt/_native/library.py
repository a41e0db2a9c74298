"""Finds and loads the C library, and declares its functions."""

import ctypes
import os
import sys
from ctypes import POINTER, c_char_p, c_double, c_int32, c_int64, c_uint32, c_uint64, c_void_p
from typing import Any

from . import constants
from . import structs as s

VERSION = f"{constants.VERSION_MAJOR}.{constants.VERSION_MINOR}.{constants.VERSION_PATCH}"

_handle = c_void_p
_out = POINTER(c_void_p)
_text = c_char_p
_sizes = POINTER(c_uint64)
_options = POINTER(s.Options)
_tensor = POINTER(s.Tensor)
_rules = POINTER(s.RestoreRules)
_texts = POINTER(c_char_p)
_fallback = POINTER(s.Fallback)
_export = POINTER(s.ExportOptions)
_request = POINTER(s.StoreRequest)


def _fallible(*parameters: Any) -> tuple[Any, ...]:
    return c_int32, *parameters, POINTER(s.Error)


# Each function's result, then its parameters.
PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "ckpt_version": (_text,),
    "ckpt_crc32_provider": (_text,),
    "ckpt_status_name": (_text, c_int32),
    "ckpt_size_parse": _fallible(_text, _sizes),
    "ckpt_dtype_name": (_text, c_int32),
    "ckpt_dtype_bits": (c_uint32, c_int32),
    "ckpt_dtype_parse": _fallible(_text, POINTER(c_int32)),
    "ckpt_dtype_cast": _fallible(c_void_p, c_int32, c_void_p, c_int32, c_uint64),
    "ckpt_dict_new": (_handle,),
    "ckpt_dict_free": (None, _handle),
    "ckpt_dict_add": _fallible(_handle, _text, c_int32, c_uint32, _sizes, c_void_p),
    "ckpt_dict_add_tensor": _fallible(_handle, _tensor),
    "ckpt_dict_rebind": _fallible(_handle, _text, c_void_p),
    "ckpt_dict_count": (c_uint64, _handle),
    "ckpt_dict_at": (_tensor, _handle, c_uint64),
    "ckpt_dict_find": (_tensor, _handle, _text),
    "ckpt_dict_set_metadata": _fallible(_handle, _text, _text),
    "ckpt_dict_metadata": (_text, _handle, _text),
    "ckpt_dict_metadata_key": (_text, _handle, c_uint64),
    "ckpt_dict_add_columns": _fallible(_handle, POINTER(s.Columns)),
    "ckpt_dict_columns": _fallible(_handle, _out),
    "ckpt_columns_free": (None, _handle),
    "ckpt_tree_new": (_handle,),
    "ckpt_tree_free": (None, _handle),
    "ckpt_tree_add": _fallible(_handle, POINTER(s.Node)),
    "ckpt_tree_at": (POINTER(s.Node), _handle, c_uint64),
    "ckpt_tree_flatten": _fallible(_handle, _out),
    "ckpt_dict_unflatten": _fallible(_handle, _out),
    "ckpt_dict_set_origin": _fallible(_handle, _text),
    "ckpt_dict_structure": _fallible(_handle, POINTER(c_int32), _text),
    "ckpt_dict_save": _fallible(_handle, _text, _options),
    "ckpt_dict_serialize": _fallible(_handle, _options, c_void_p, c_uint64, _sizes),
    "ckpt_reader_open": _fallible(_text, _options, _out),
    "ckpt_reader_open_memory": _fallible(c_void_p, c_uint64, _text, _options, _out),
    "ckpt_reader_open_item": _fallible(_text, _text, _options, _out),
    "ckpt_reader_free": (None, _handle),
    "ckpt_reader_contents": (_handle, _handle),
    "ckpt_reader_has_checksums": (c_int32, _handle),
    "ckpt_reader_load": _fallible(_handle, _out),
    "ckpt_reader_read": _fallible(_handle, _handle),
    "ckpt_reader_read_slice": _fallible(_handle, _tensor, _sizes, _sizes),
    "ckpt_reader_map": _fallible(_handle, _out),
    "ckpt_format_detect": _fallible(_text, POINTER(c_int32)),
    "ckpt_path_sync": _fallible(_text),
    "ckpt_verify": _fallible(_text, _options, s.FindingFn, ctypes.py_object),
    "ckpt_restore_rules_load": _fallible(_text, _out),
    "ckpt_restore_rules_free": (None, _handle),
    "ckpt_restore_rules_match": _fallible(_rules, _texts, _texts, s.MatchFn, ctypes.py_object),
    "ckpt_restore_rules_check": _fallible(_rules, _text, _handle, _handle, _options, _out),
    "ckpt_reader_restore": _fallible(_handle, _handle, _rules, _out),
    "ckpt_reader_open_weights": _fallible(_handle, _handle, _rules, _out),
    "ckpt_report_tensors": (_handle, _handle, c_int32),
    "ckpt_report_unmatched": (_text, _handle, c_uint64),
    "ckpt_report_table": (_text, _handle),
    "ckpt_report_free": (None, _handle),
    "ckpt_item_default_role": (c_uint32, _text),
    "ckpt_log_stderr": (None, c_void_p, c_int32, _text),
    "ckpt_state_new": (_handle,),
    "ckpt_state_free": (None, _handle),
    "ckpt_state_add": _fallible(_handle, _text, _handle, c_uint32),
    "ckpt_state_choose_blocks": _fallible(_handle, _text, s.BlockFn, ctypes.py_object),
    "ckpt_state_place_tensors": _fallible(_handle, _text, s.PlaceFn, ctypes.py_object),
    "ckpt_state_set_check": _fallible(_handle, s.CheckFn, ctypes.py_object),
    "ckpt_state_was_loaded": (c_int32, _handle, _text),
    "ckpt_state_attach": _fallible(_handle, _text, _text, c_uint32),
    "ckpt_state_attach_bytes": _fallible(_handle, _text, c_void_p, c_uint64, c_uint32),
    "ckpt_state_set_metric": _fallible(_handle, _text, c_double),
    "ckpt_state_set_metric_at": _fallible(_handle, c_int64, _text, c_double),
    "ckpt_state_set_metadata": _fallible(_handle, _text, _text),
    "ckpt_policy_load": _fallible(_text, _out),
    "ckpt_policy_free": (None, _handle),
    "ckpt_checkpoint_open": _fallible(_text, _options, _out),
    "ckpt_checkpoint_free": (None, _handle),
    "ckpt_checkpoint_describe": (POINTER(s.CheckpointInfo), _handle),
    "ckpt_checkpoint_open_item": _fallible(_handle, _text, _out),
    "ckpt_checkpoint_verify_file": _fallible(_handle, _text),
    "ckpt_checkpoint_score": _fallible(_handle, _text, c_double),
    "ckpt_checkpoint_score_many": _fallible(_handle, POINTER(_text), POINTER(c_double), c_uint32),
    "ckpt_checkpoint_pin": _fallible(_handle, c_int32),
    "ckpt_checkpoint_export": _fallible(_handle, _text, _export),
    "ckpt_reader_convert": _fallible(_handle, _text, _rules, _export, _out),
    "ckpt_average": _fallible(POINTER(_handle), POINTER(c_double), c_uint64, _text, _export),
    "ckpt_diff": _fallible(_handle, _handle, s.DifferenceFn, ctypes.py_object),
    "ckpt_run_measure": _fallible(_handle, POINTER(s.Usage)),
    "ckpt_run_open": _fallible(_text, POINTER(s.RunOptions), _out),
    "ckpt_run_free": (None, _handle),
    "ckpt_run_path": (_text, _handle),
    "ckpt_run_describe": (POINTER(s.RunOptions), _handle),
    "ckpt_run_resume": _fallible(_handle, c_int64, _handle, _out),
    "ckpt_run_fall_back": _fallible(_handle, _handle, _fallback, _out, _out),
    "ckpt_run_resume_or_fall_back": _fallible(_handle, _handle, _fallback, _out, _out, _out),
    "ckpt_run_should_save": (c_int32, _handle, c_int64),
    "ckpt_run_request_save": (None, _handle),
    "ckpt_run_save": _fallible(_handle, c_int64, _handle, c_uint32),
    "ckpt_run_start_save": _fallible(_handle, c_int64, _handle, c_uint32, _out),
    "ckpt_run_wait": _fallible(_handle),
    "ckpt_run_push": _fallible(_handle, _sizes),
    "ckpt_run_pull": _fallible(_handle, _sizes),
    "ckpt_job_is_done": (c_int32, _handle),
    "ckpt_job_wait_captured": (None, _handle),
    "ckpt_job_wait": _fallible(_handle),
    "ckpt_job_free": (None, _handle),
    "ckpt_run_begin": _fallible(_handle, c_int64, c_uint32, _out),
    "ckpt_staging_path": (_text, _handle),
    "ckpt_staging_commit": _fallible(_handle, _handle),
    "ckpt_staging_free": (None, _handle),
    "ckpt_run_find": _fallible(_handle, c_int64, _out),
    "ckpt_run_export": _fallible(_handle, c_int64, _text, _export),
    "ckpt_run_first_step": (c_int64, _handle, c_int64),
    "ckpt_run_verify": _fallible(_handle, s.FindingFn, ctypes.py_object),
    "ckpt_run_history": _fallible(_handle, s.ScoreFn, ctypes.py_object),
    "ckpt_run_list": _fallible(_handle, _out),
    "ckpt_run_select": _fallible(_handle, c_int32, c_uint64, _text, _out),
    "ckpt_run_evaluate": _fallible(_handle, _text, _out),
    "ckpt_evaluation_metric": (_text, _handle),
    "ckpt_evaluation_next": (_handle, _handle),
    "ckpt_evaluation_record": _fallible(
        _handle, c_int32, _texts, POINTER(c_double), c_uint32, POINTER(c_int32)
    ),
    "ckpt_evaluation_free": (None, _handle),
    "ckpt_run_prune": _fallible(_handle, POINTER(s.Policy), c_uint32, _out),
    "ckpt_plan_free": (None, _handle),
    "ckpt_plan_count": (c_uint64, _handle),
    "ckpt_plan_at": (POINTER(s.Verdict), _handle, c_uint64),
    "ckpt_plan_policy": (POINTER(s.Policy), _handle),
    "ckpt_plan_best": (POINTER(s.Verdict), _handle),
    "ckpt_sweep": _fallible(_text, POINTER(s.SweepOptions), _out),
    "ckpt_leaderboard_free": (None, _handle),
    "ckpt_store_register": _fallible(_text, POINTER(s.Store)),
    "ckpt_store_put": _fallible(_request),
    "ckpt_store_get": _fallible(_request),
    "ckpt_store_list": _fallible(_request),
    "ckpt_store_remove": _fallible(_request),
    "ckpt_s3_set_keys": (None, s.S3KeysFn, c_void_p),
}


def _check_version(library: ctypes.CDLL, path: str) -> None:
    library.ckpt_version.restype = c_char_p
    found = library.ckpt_version().decode()
    major, minor = map(int, found.split(".")[:2])
    if major != constants.VERSION_MAJOR or minor < constants.VERSION_MINOR:
        raise ImportError(
            f"{path} is libckpt {found}, which does not fit the Python package {VERSION}; "
            "install matching versions, or unset CKPT_LIBRARY",
            path=path,
        )


def _load() -> ctypes.CDLL:
    file = "libckpt.dylib" if sys.platform == "darwin" else "libckpt.so"
    path = os.environ.get("CKPT_LIBRARY") or os.path.join(
        os.path.dirname(os.path.dirname(os.path.abspath(__file__))), file
    )
    try:
        library = ctypes.CDLL(path)
        _check_version(library, path)
        for name, (result, *parameters) in PROTOTYPES.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, parameters
    except (OSError, AttributeError) as error:
        raise ImportError(
            f"cannot load the libckpt C library ({error}); "
            f"reinstall the package, or set CKPT_LIBRARY to a {file} of version {VERSION}",
            path=path,
        ) from None
    return library


lib = _load()
