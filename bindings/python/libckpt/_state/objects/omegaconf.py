"""The codecs for the configs of OmegaConf and Hydra.

They are stored resolved, and their text comes back as text: an interpolation calls a resolver,
which a file must not be able to choose.

What cannot be resolved is stored as "???". A live config keeps each interpolation that gives the
saved value.
"""

from __future__ import annotations

import importlib
import re
from typing import Any

from ..modules import loaded_class
from .codec import ABSENT, Action, Codec, Stored, instance_of, value_codec

_MISSING = "???"
_FLAGS = "struct", "readonly"
_INTERPOLATION = re.compile(r"(\\*)\$\{")


def _omegaconf() -> Any:
    return importlib.import_module("omegaconf")


def _resolved(value: Any) -> Any:
    if not _omegaconf().OmegaConf.is_config(value):
        return value
    if _omegaconf().OmegaConf.is_list(value):
        return [_child(value, index) for index in range(len(value))]
    return {key: _child(value, key) for key in value}


def _child(config: Any, key: Any) -> Any:
    """One that cannot be resolved here stays an error to read."""
    try:
        return _resolved(config[key])
    except _omegaconf().errors.OmegaConfBaseException:
        return _MISSING


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_text(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_text, value))
    return _INTERPOLATION.sub(r"\1\1\\${", value) if isinstance(value, str) else value


def _flags(config: Any) -> list[str]:
    return [flag for flag in _FLAGS if config._get_flag(flag)]


def _config(stored: Stored) -> Any:
    flags = dict.fromkeys(stored.detail or (), True)
    return _omegaconf().OmegaConf.create(_as_text(stored.parts), flags=flags)


def _assign(config: Any, saved: Any) -> bool:
    """Sets what differs, so that the program's interpolations stay. Tells whether anything did."""
    is_list, changed = isinstance(saved, list), False
    with _omegaconf().flag_override(config, list(_FLAGS), [False] * len(_FLAGS)):
        if is_list and len(config) != len(saved):
            config[:] = _as_text(saved)
            return True
        keys = range(len(config)) if is_list else config.keys()
        # An interpolation comes last, since it may follow what is set before it.
        derived = {key for key in keys if _omegaconf().OmegaConf.is_interpolation(config, key)}
        pairs = enumerate(saved) if is_list else saved.items()
        for key, value in sorted(pairs, key=lambda pair: pair[0] in derived):
            own = _child(config, key) if key in keys else ABSENT
            if repr(own) == repr(value) or (key in derived and repr(value) == repr(_MISSING)):
                continue
            if type(own) is type(value) in (dict, list) and key not in derived:
                changed |= _assign(config[key], value)
            else:
                config[key], changed = _as_text(value), True
    return changed


def _update(stored: Stored) -> Action:
    def assign() -> None:
        if _assign(stored.twin, stored.parts):  # It may have moved an interpolation that was right.
            _assign(stored.twin, stored.parts)

    return assign


def _codecs(name: str) -> tuple[Codec, Codec]:
    matches = instance_of("omegaconf", name)
    return (
        Codec(name, matches, _resolved, _config, _update, detail=_flags, copies=True),
        # Lightning stores the class of its hyper-parameters too.
        value_codec(
            f"{name}.type",
            lambda value: isinstance(value, type) and value is loaded_class("omegaconf", name),
            lambda _: None,
            lambda _: getattr(_omegaconf(), name),
        ),
    )


CODECS = (*_codecs("DictConfig"), *_codecs("ListConfig"))
