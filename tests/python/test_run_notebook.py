"""A run as a table in a notebook, and a checkpoint as a path."""

import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import libckpt
import pytest
from run_support import at


def rows(run):
    table = ElementTree.fromstring(run._repr_html_())
    return [["".join(cell.itertext()) for cell in row] for row in table.iter("tr")]


def ranked_run(folder, losses, **options):
    run = libckpt.Run(folder, metric="loss", mode="min", **options)
    for step, loss in enumerate(losses, 1):
        run.save(step, at(step), {"accuracy": 0.5, "loss": loss})
    return run


def test_the_table_has_the_reasons_and_marks_the_best_even_once_closed(tmp_path):
    with ranked_run(tmp_path, [2, 0.25, 3], keep_best=1) as run:
        heading, best, newest = rows(run)
    assert heading == ["step", "saved", "size", "loss", "accuracy", "why"]
    assert (best[0], best[3], newest[0]) == ("2 (best)", "0.25", "3")
    assert [best[-1], newest[-1]] == [
        verdict.reason for verdict in libckpt.Run(tmp_path).prune(dry_run=True)
    ]
    assert rows(run) == [heading, best, newest]


def test_the_table_tells_of_damage_and_of_what_would_go(tmp_path):
    ranked_run(tmp_path, [1, 2, 3])
    (tmp_path / "checkpoint-2/model.safetensors").unlink()
    _, first, second, _ = rows(libckpt.Run(tmp_path, keep_last=1))
    assert first[-1].startswith("a prune would delete it: ")
    assert "model.safetensors" in second[-1]


def test_the_text_of_users_is_escaped(tmp_path):
    name = "<script>$a$\x1b"
    run = libckpt.Run(tmp_path / "<b>&\udcff", keep_best=1, metric=name, mode="min")
    assert "<b>" not in run._repr_html_()
    run.save(1, at(1), {name: 1})
    page = run._repr_html_()
    assert not any(text in page for text in ("<script>", "<b>", "$a$", "\x1b", "\udcff"))
    assert rows(run)[0][3] == "<script>$a$\\x1b"


def test_a_long_run_shows_its_ends_and_its_best(tmp_path):
    run = ranked_run(tmp_path, [abs(step - 10) for step in range(1, 61)], durable=False)
    run.score(60, {f"task_{i}": i for i in range(100)})
    heading, *body = rows(run)
    assert [row[0] for row in body[4:9]] == ["5", "4 more", "10 (best)", "30 more", "41"]
    assert (len(heading), len(body)) == (10, 28)
    assert "96 more metrics" in run._repr_html_()


def test_a_run_that_is_empty_or_cannot_be_listed_says_so(tmp_path):
    with libckpt.Run(tmp_path / "out") as run:
        assert "no checkpoints" in run._repr_html_()
    assert "no checkpoints" in run._repr_html_()
    (tmp_path / "out").write_text("")
    assert "is a file" in run._repr_html_()


def test_a_checkpoint_is_a_path(tmp_path):
    checkpoint = libckpt.Run(tmp_path / "out").save(1, at(1))
    assert isinstance(checkpoint, os.PathLike)
    assert Path(checkpoint) == checkpoint.path
    assert libckpt.verify(checkpoint)
    assert libckpt.Checkpoint(shutil.copytree(checkpoint, tmp_path / "checkpoint-1")).step == 1


@pytest.mark.parametrize(
    "use",
    [
        lambda source, _: libckpt.restore(at(0)["model"], source),
        lambda source, _: libckpt.diff(source, source),
        lambda source, folder: libckpt.convert(source, folder / "new"),
        lambda source, folder: libckpt.average([source, source], folder / "new"),
        lambda source, folder: libckpt.Run(folder / "new").resume(at(0), fallback=source),
    ],
)
def test_a_checkpoint_still_means_one_save_and_not_whatever_is_at_its_path(use, tmp_path):
    run = libckpt.Run(tmp_path / "out")
    stale = run.save(1, at(1))
    run.save(1, at(2), if_exists="overwrite")
    with pytest.raises(FileNotFoundError, match="saved anew"):
        use(stale, tmp_path)
    use(stale.path, tmp_path)
