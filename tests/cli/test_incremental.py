"""The sizes that the command gives for checkpoints that share files."""

import libckpt
import pytest
from support import BY_LOSS, ckpt, floats, listing, report, row, steps, weights

SHARED = 4096 + 4_000_000


@pytest.fixture
def tuned(tmp_path, monkeypatch):
    """A run whose steps 1 and 2 share one base, and 3 and 4 another."""
    monkeypatch.setenv("CKPT_INCREMENTAL", "1")
    monkeypatch.setenv("CKPT_DIR", str(tmp_path / "search" / "out"))
    with libckpt.Run.from_env(**BY_LOSS) as run:
        for step in (1, 2, 3, 4):
            base = {"weight": floats(step > 2, 1000, 1000)}
            run.save(step, {"model": weights(step), "base": base}, metrics={"loss": 1 / step})
    return tmp_path / "search" / "out"


def test_ls_shows_what_each_checkpoint_adds_and_counts_shared_bytes_once(tuned):
    text = ckpt("ls", tuned).stdout
    assert row(text, "STEP")[2:4] == ["SIZE", "ADDS"]
    assert "4.0 MB 6.1 kB" in " ".join(row(text, "2"))
    assert "4 checkpoints, 8.0 MB\n" in text
    assert [entry["bytes_shared"] for entry in listing(tuned).values()] == [0, SHARED, 0, SHARED]
    assert all(entry["bytes"] > SHARED for entry in listing(tuned).values())
    assert report("ls", tuned)["usage"]["bytes"] // SHARED == 2


def test_prune_and_sweep_free_a_file_with_its_last_name(tuned):
    own = listing(tuned)[1]["bytes"] - SHARED
    assert report("sweep", tuned.parent, "--final", "--dry-run")["bytes_freed"] == 3 * own + SHARED
    assert report("prune", tuned, "--keep-last", 3, "--dry-run")["bytes_freed"] == own
    assert report("prune", tuned, "--keep-last", 1)["bytes_freed"] == 3 * own + SHARED


def test_a_budget_counts_shared_bytes_once(tuned):
    ckpt("prune", tuned, "--max-bytes", "9MB")
    assert steps(tuned) == [1, 2, 3, 4]
    ckpt("prune", tuned, "--max-bytes", "5MB")
    assert steps(tuned) == [3, 4]
