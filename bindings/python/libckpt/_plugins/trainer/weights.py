"""What of a model Trainer would not save, or not load back: compiled modules, and PEFT's gaps."""

import contextlib
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._files.files import save_file
from ..._files.safe_open import safe_open
from ..._native import logger
from ..._native.errors import failure
from ..._restore import adapter_configs
from ..._restore.files import ADAPTER_CONFIG
from ..._restore.folder import Folder
from ..._restore.restore import restore
from ..._state.module_state import ModuleState
from ..._state.modules import is_a, plain_parameters
from ..._state.pretrained import models, peft
from ..._state.pretrained.layout import layout_of
from ..._state.pretrained.nodes import Layout, names_read

OUTSIDE_ADAPTER = "outside_adapter/tensors.safetensors"


@contextlib.contextmanager
def uncompiled(trainer: Any) -> Iterator[None]:
    """Takes torch.compile's wrappers off the model and its layers, since they change the names."""
    slots = [(vars(trainer), "model")]
    slots += [(each._modules, name) for each in trainer.model.modules() for name in each._modules]
    wrapped = [(owner, name, owner[name]) for owner, name in slots if _is_compiled(owner[name])]
    for owner, name, wrapper in wrapped:
        owner[name] = wrapper._orig_mod
    try:
        yield
    finally:
        for owner, name, wrapper in wrapped:
            owner[name] = wrapper


def has_unusual_adapters(model: Any) -> bool:
    """Trainer loads only a PeftModel's one adapter reliably."""
    return _is_adapted(model) and (not models.is_peft(model) or len(model.peft_config) > 1)


def _adapters(model: Any, checkpoint: Path) -> Iterator[tuple[str, Any, Any]]:
    """The name of each, its config, and the JSON of the stored one."""
    for name, config in model.peft_config.items() if _is_adapted(model) else ():
        folder = Folder(checkpoint if name == "default" else checkpoint / name)
        yield name, config, folder.json(ADAPTER_CONFIG)


def warn_of_another_base(model: Any, checkpoint: Path) -> None:
    """Only its name is stored, and that may change with the machine."""
    for name, config, stored in _adapters(model, checkpoint):
        theirs = stored.get("base_model_name_or_path") if isinstance(stored, dict) else None
        ours = config.base_model_name_or_path
        if theirs and ours and Path(str(theirs)).resolve() != Path(ours).resolve():
            logger.warning(
                '%s: the adapter "%s" was trained on the base model %r, and is now on %r; unless '
                "those have the same weights, its results will be wrong",
                *(checkpoint, name, theirs, ours),
            )


def check_adapters(model: Any, checkpoint: Path) -> None:
    """PEFT would load the tensors that fit, and training would go on from untrained ones."""
    for name, config, stored in _adapters(model, checkpoint):
        if stored and (problem := adapter_configs.difference_in_training(stored, config, name)):
            raise failure(
                "mismatch",
                f"{checkpoint}: {problem}; build it from the stored config, or train into another "
                "output_dir",
            )


def save_outside_adapter(model: Any, checkpoint: Path) -> str | None:
    """Saves what training changes and save_pretrained() leaves out.

    Returns the name of such a tensor if the adapter's own file lacks it for inference too. A prompt
    encoder is only needed for training, since PEFT saves its output.
    """
    if not _is_adapted(model):
        return None
    entries = ModuleState(model).entries
    layout = layout_of(model, entries)
    assert layout is not None
    files = layout.weights.items()
    adapters = {path: file for path, file in files if posixpath.basename(path) == peft.WEIGHTS_NAME}
    saved = names_read(Layout(adapters, []))
    trained = {".".join(path): each for path, each in plain_parameters(model) if each.requires_grad}
    lost = peft.left_out(trained | peft.running_statistics(model, entries), saved)
    if not lost:
        return None
    (file := checkpoint / OUTSIDE_ADAPTER).parent.mkdir()
    save_file({name: entries[name] for name in lost}, file, durable=False, dedupe=True)
    return lost[0] if saved else None


def load_outside_adapter(model: Any, checkpoint: Path) -> None:
    if (file := checkpoint / OUTSIDE_ADAPTER).exists():
        entries = ModuleState(model).entries
        with safe_open(file, "pt") as saved:
            restore({name: entries[name] for name in entries.keys() & saved.keys()}, file)


def _is_compiled(module: Any) -> bool:
    return is_a(module, "torch._dynamo.eval_frame", "OptimizedModule")


def _is_adapted(model: Any) -> bool:
    return (models.is_peft(model) or models.is_pretrained(model)) and models.has_adapters(model)
