"""Late scores, and what becomes of the metrics of a save that is skipped, repeated or fails."""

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
