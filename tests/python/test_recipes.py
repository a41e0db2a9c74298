"""The recipes of the Python guide hold up when their jobs are killed and run again."""

import libckpt
import numpy as np
import pytest
from manual import ROOT, blocks


class KilledError(Exception):
    pass


def run_recipe(marker, killed_at=None):
    """Runs the block that has `marker`, on a model whose one weight counts the steps."""
    [code] = [code for _, code in blocks(ROOT / "doc/guides/python.md", "python") if marker in code]
    weight = np.zeros(1)

    def train():
        weight[0] += 1
        if weight[0] == killed_at:
            raise KilledError

    names = {
        "libckpt": libckpt,
        "state": {"model": {"w": weight}},
        "train": train,
        "validate": lambda: abs(weight[0] - 20),
    }
    exec(code, names)
    return weight[0], names


@pytest.mark.parametrize("killed_at", [5, 25, 35, 45])
def test_early_stopping_ends_at_the_same_step_after_a_kill(
    killed_at, tmp_path, monkeypatch, caplog
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(KilledError):
        run_recipe("PATIENCE", killed_at)
    for _ in range(2):  # The second finds that training has stopped.
        assert run_recipe("PATIENCE")[0] == 50
    assert libckpt.Run("early").best().step == 20
    assert not caplog.messages


def test_each_commit_is_logged_once_and_a_resume_keeps_the_id(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    _, first = run_recipe("tracker_id")
    _, second = run_recipe("tracker_id")
    assert [step for step, *_ in first["logged"] + second["logged"]] == [1, 2, 3, 4, 5, 6]
    assert second["metadata"] == first["metadata"] == libckpt.Run("tracked").latest().metadata
    assert not caplog.messages
