"""The halves of a test that run under transformers 4: python in_transformers_4.py JOB FOLDER."""

import sys
from pathlib import Path

import libckpt
import torch
import transformers
from pretrained_support import ARCHITECTURES, assert_same_folder, output, tiny


def save(root):
    """Writes folders like those on the hub, and checks that its exports are the same."""
    for name in ARCHITECTURES.keys() & dir(transformers):
        model = tiny(name)
        model.save_pretrained(root / "hub" / name)
        saved = libckpt.Run(root / "runs" / name).save(1, {"model": model})
        assert_same_folder(saved.export(root / "exports" / name), root / "hub" / name)


def load(root):
    outputs = {}
    for folder in root.glob("*/*/python"):
        name = folder.parent.name
        model = getattr(transformers, name).from_pretrained(folder)
        outputs[folder.parent.parent.name, name] = output(model, ARCHITECTURES[name][1])
    torch.save(outputs, root / "outputs.pt")


assert transformers.__version__.startswith("4.57"), transformers.__version__
{"save": save, "load": load}[sys.argv[1]](Path(sys.argv[2]))
