"""The files other than weights that `save_pretrained` would write for a model."""

from __future__ import annotations

import copy
import tempfile
from pathlib import Path
from typing import Any

from . import models, peft, sentence, transformers


def configs_of(model: Any) -> dict[str, bytes]:
    """The contents by path. The model stays as it is, which save_pretrained() does not promise."""
    if not models.is_library_model(model):
        return {}
    with tempfile.TemporaryDirectory(prefix="libckpt-") as scratch:
        _write(model, Path(scratch))
        files = filter(Path.is_file, sorted(Path(scratch).rglob("*")))
        return {str(file.relative_to(scratch)): file.read_bytes() for file in files}


def _write(model: Any, folder: Path) -> None:
    if models.is_sentence_model(model):
        sentence.write_configs(model, folder, _write)
        return
    if models.has_adapters(model):
        peft.write_configs(model, folder)
    elif models.is_diffusers(model):
        twin = models.shallow_copy(model)
        vars(twin)["_internal_dict"] = copy.deepcopy(model.config)
        twin.save_config(folder)
    else:
        transformers.write_config(model, folder)
    if models.is_pretrained(model):
        transformers.write_generation_config(model, folder)
