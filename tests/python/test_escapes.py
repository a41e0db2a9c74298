"""Control characters in names and paths, in all that Python shows."""

import logging

import libckpt
import numpy as np
import pytest

ODD, SHOWN = "a\x1b[2J\r\x9b", r"a\x1b[2J\r\x9b"


def assert_escaped(text):
    assert text.replace("\n", "").isprintable() and r"1b[2J" in text, text


def test_no_object_error_or_log_line_shows_a_control_character(tmp_path, caplog):
    caplog.set_level(logging.INFO, "libckpt")
    run = libckpt.Run(tmp_path / ODD, metric=ODD, mode="min")
    saved = run.save(1, {"model": {ODD: np.ones(2), "b": np.ones(2)}}, {ODD: 0.5})
    report = libckpt.restore({"b": np.ones(2)}, saved, strict=False)
    board = libckpt.sweep(tmp_path, final=True, dry_run=True)
    with libckpt.safe_open(saved.path, "np") as file:
        shown = [run, saved, report, board, file, file.get_slice(ODD), *board.trials]
        for each in (*shown, *run.history(), *run.prune(dry_run=True)):
            assert_escaped(repr(each))
            assert_escaped(str(each))
    for fails in (
        lambda: libckpt.restore({"b": np.ones(2)}, saved),
        lambda: libckpt.verify(run.path / "absent"),
        lambda: run.save(2, {"model": {ODD: object()}}),
    ):
        with pytest.raises(libckpt.Error) as raised:
            fails()
        assert_escaped(str(raised.value))
    assert SHOWN in caplog.text and all(map(str.isprintable, caplog.messages))
    assert list(saved.metrics) == [ODD]
