"""Each framework's own objects are trained, killed and resumed, and end on the same bits."""

import signal
import subprocess
import sys

import killed_loops
import pytest
from libckpt.lightning import load_from_checkpoint
from omegaconf import DictConfig, ListConfig

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("name", ["linen", "nnx", "keras", "torchao", "lightning"])
def test_a_killed_loop_ends_on_the_same_bits(tmp_path, monkeypatch, name):
    killed = subprocess.run([sys.executable, killed_loops.__file__, name, tmp_path / "killed"])
    assert killed.returncode == -signal.SIGKILL
    train, steps = getattr(killed_loops, name), []
    expected = train(tmp_path / "whole")

    monkeypatch.setattr(killed_loops, "maybe_die", steps.append)
    assert train(tmp_path / "killed") == expected
    assert len(steps) == killed_loops.SAVE_EVERY


def test_a_module_with_a_hydra_config_is_made_from_its_checkpoint(tmp_path):
    expected = killed_loops.lightning(tmp_path)
    module = load_from_checkpoint(killed_loops.hydra_module(), tmp_path / "last.ckpt")
    assert [each.numpy().tobytes() for each in module.state_dict().values()] == expected
    assert type(module.hparams) is DictConfig and type(module.hparams.milestones) is ListConfig
    assert module.hparams.net.head.in_features == 8
