"""The commands on other tools' checkpoints: Trainer's, and numbered folders."""

import pytest
import safetensors.numpy
from support import ckpt, listing, make_trainer_run, report, row, snapshot, steps, weights

PREFIX = ["--prefix", "model_"]


@pytest.fixture
def trainer(tmp_path):
    return make_trainer_run(tmp_path / "trainer")


@pytest.fixture
def plain(tmp_path):
    for step in (900, 1000, 1200):
        folder = tmp_path / f"plain/model_{step}"
        folder.mkdir(parents=True)
        safetensors.numpy.save_file(weights(step), folder / "model.safetensors")
    return tmp_path / "plain"


def names(folder):
    return {path.name for path in folder.glob("[!.]*")}


def test_json_names_the_layout(run, trainer, plain):
    assert listing(run)[100]["layout"] == "libckpt"
    assert listing(trainer)[100]["layout"] == "trainer"
    assert report("ls", plain, *PREFIX)["checkpoints"][0]["layout"] == "plain"


def test_keep_training_warns_that_it_strips_no_plain_folder(plain, trainer):
    assert "strips nothing" in ckpt("prune", plain, *PREFIX, "--keep-training", 1).stderr
    assert not ckpt("prune", trainer, "--keep-training", 1).stderr


def test_bare_numbers_are_listed_and_pruned_with_an_empty_prefix(tmp_path):
    for step in (0, 25, 50):
        (tmp_path / str(step)).mkdir()
        (tmp_path / str(step) / "_METADATA").write_text(str(step))
    assert 'add --prefix ""' in ckpt("ls", tmp_path).stderr
    listed = report("ls", tmp_path, "--prefix", "")["checkpoints"]
    assert [each["step"] for each in listed] == [0, 25, 50]
    ckpt("prune", tmp_path, "--prefix=", "--keep-last", 2)
    assert sorted(each.name for each in tmp_path.glob("[0-9]*")) == ["25", "50"]


@pytest.mark.parametrize("inner", [".", "version_0/checkpoints"])
@pytest.mark.parametrize("line", [["ls"], ["prune", "--keep-last", 1]])
def test_lightnings_files_get_a_hint(tmp_path, inner, line):
    (tmp_path / inner).mkdir(parents=True, exist_ok=True)
    for name in ("epoch=0-step=10.ckpt", "epoch=1-step=20.ckpt"):
        (tmp_path / inner / name).write_text(name)
    result = ckpt(*line, tmp_path)
    assert "Lightning's checkpoints, such as epoch=1-step=20.ckpt" in result.stderr
    assert "Nothing to delete" not in result.stdout
    assert len(list(tmp_path.rglob("*=*.ckpt"))) == 2


def test_ls_warns_of_training_state_that_is_cut(trainer):
    (trainer / "checkpoint-500/optimizer.pt").write_bytes(b"PK")
    assert "optimizer.pt is cut short; its weights can be used" in ckpt("ls", trainer).stderr


def test_ls_shows_scores_and_not_bookkeeping(trainer):
    heading = row(ckpt("ls", trainer).stdout, "STEP")
    assert heading[3:-2] == ["eval_loss", "eval_f1", "loss"]
    assert listing(trainer)[100]["metrics"]["eval_runtime"] == 0.7
    ranked = ckpt("ls", trainer, "--metric", "eval_runtime", "--mode", "min").stdout
    assert row(ranked, "STEP")[3] == "eval_runtime"


def test_mode_alone_ranks_by_best_metric(trainer, tmp_path):
    assert "* is the best by best_metric (min)" in ckpt("ls", trainer, "--mode", "min").stdout
    assert report("export", trainer, tmp_path / "release", "--mode", "min")["step"] == 200
    ckpt("prune", trainer, "--mode", "min", "--keep-best", 1, "--unscored", "drop")
    assert steps(trainer) == [200, 500]


@pytest.mark.parametrize("flags", [[], ["--metric", "eval_loss"]])
@pytest.mark.parametrize("line", ["export RUN release", "pin RUN best", "prune RUN --keep-best 1"])
def test_missing_mode_is_asked_for(line, flags, trainer):
    before = snapshot(trainer.parent)
    words = line.replace("RUN", "trainer").split()
    assert "mode" in ckpt(*words, *flags, status=2, cwd=trainer.parent).stderr
    assert snapshot(trainer.parent) == before


def test_mode_alone_without_best_metric_names_the_metrics_there_are(bare_run, tmp_path):
    message = ckpt("export", bare_run, tmp_path / "release", "--mode", "min", status=1).stderr
    assert "loss" in message
    assert "--metric" in message


def test_inspect_shows_a_trainer_checkpoint(trainer):
    found = report("inspect", trainer / "checkpoint-200")
    assert (found["layout"], found["step"], found["metrics"]["eval_loss"]) == ("trainer", 200, 0.3)
    assert found["items"][0]["parameters"] == 512
    assert row(ckpt("inspect", trainer / "checkpoint-200").stdout, "Layout")[1] == "trainer"


def test_one_trainer_checkpoint_is_not_a_run(trainer):
    assert "one checkpoint" in ckpt("ls", trainer / "checkpoint-200", status=1).stderr


@pytest.mark.parametrize(
    "line",
    [
        "export trainer release --step 200",
        "convert trainer/checkpoint-200 release",
        "average trainer --last 2 -o release",
    ],
)
def test_exclude_adds_to_what_is_left_out(line, trainer, tmp_path):
    ckpt(*line.split(), cwd=tmp_path)
    assert names(tmp_path / "release") == {"model.safetensors", "config.json", "tokenizer.json"}
    ckpt(*line.split(), "--exclude", "token*", "--exclude", "config.json", cwd=tmp_path)
    assert names(tmp_path / "release") == {"model.safetensors"}


def test_prefix_works_on_every_command(plain, tmp_path):
    before = snapshot(plain / "model_900")
    ckpt("pin", plain, 900, *PREFIX)
    ckpt("score", plain, 1000, "loss=0.1", *PREFIX)
    assert snapshot(plain / "model_900") == before
    ranking = ["--metric", "loss", "--mode", "min"]
    assert report("export", plain, tmp_path / "release", *ranking, *PREFIX)["step"] == 1000
    ckpt("prune", plain, "--keep-last", 1, *PREFIX)
    assert names(plain) == {"model_900", "model_1200"}
    ckpt("unpin", plain, 900, *PREFIX)
    ckpt("prune", plain, "--keep-last", 1, *PREFIX)
    assert names(plain) == {"model_1200"}


def test_verify_by_prefix_goes_past_the_bad(plain):
    assert report("verify", plain, *PREFIX)["result"] == "unverified"
    cut = plain / "model_900/model.safetensors"
    cut.write_bytes(cut.read_bytes()[:-1])
    (plain / "model_1000/model.safetensors").rename(plain / "model_1000/model.pt")
    findings = report("verify", plain, *PREFIX, status=1)["findings"]
    assert [each["result"] for each in findings] == ["damaged", "unverified", "unverified"]
    assert report("verify", plain, "--prefix", "step_", status=1)["result"] is None


def test_ls_hints_at_prefix_for_numbered_folders(plain):
    assert ckpt("ls", plain).stderr.endswith("add --prefix model_\n")
    assert ckpt("ls", plain, *PREFIX).stderr == ""


def test_ls_hints_at_sweep_for_numbered_runs(tmp_path):
    (tmp_path / "run-0").mkdir()
    make_trainer_run(tmp_path / "run-1")
    hint = ckpt("ls", tmp_path).stderr
    assert "ckpt sweep" in hint
    assert "--prefix" not in hint
