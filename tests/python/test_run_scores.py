"""Late scores, and what becomes of scores when a step is saved again."""

import libckpt
import pytest
from run_support import at


def history_lines(run):
    return (run.path / ".ckpt/history.jsonl").read_text().splitlines()


def test_many_scores_are_one_write(tmp_path):
    run = libckpt.Run(tmp_path)
    checkpoint = run.save(1, at(1))
    scores = {f"task_{i}": float(i) for i in range(400)}
    checkpoint.score(scores)
    assert checkpoint.metrics == run.latest().metrics == scores
    assert len(history_lines(run)) == 1


def test_one_bad_name_among_scores_records_none(tmp_path):
    run = libckpt.Run(tmp_path)
    checkpoint = run.save(1, at(1))
    with pytest.raises(ValueError, match="is empty"):
        checkpoint.score({"a": 1, "": 2, "b": 3})
    assert checkpoint.metrics == run.latest().metrics == {}


@pytest.mark.parametrize("wait", [True, False])
def test_a_skip_warns_that_its_metrics_are_not_recorded(wait, tmp_path, caplog):
    with libckpt.Run(tmp_path) as run:
        run.save(2, at(2))
        run.save(2, at(2), {"loss": 0.5}, if_exists="skip", wait=wait)
    [warning] = caplog.messages
    assert '"loss" (0.5) is not recorded' in warning


def test_saving_the_last_step_again_keeps_its_scores(tmp_path, caplog):
    run = libckpt.Run(tmp_path)
    run.save(2, at(2), {"loss": 0.5}).score(bleu=31)
    assert run.save(2, at(2), if_exists="overwrite").metrics == {"loss": 0.5, "bleu": 31}
    assert run.save(2, at(2), {"loss": 0.5}, if_exists="skip").metrics == {"loss": 0.5, "bleu": 31}
    assert not caplog.messages
