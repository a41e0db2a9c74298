"""On the files of 1.1, 1.0 reads right values or refuses, and deletes only what it knows."""

import pickle
import subprocess
import sys
from pathlib import Path

import contents_1_1 as contents
import libckpt
import pytest
import survey
from contents_1_0 import compressible, weights
from golden_support import STORES, digests_of, exactly, models, place_of, unpack
from libckpt.numpy import load_file

GOLDEN = Path(__file__).parents[1] / "golden/1.1"
RUNS = sorted(path.parent.name for path in GOLDEN.glob("*/.ckpt"))
WITH_CLASSES = ["framework-objects", "objects"]

# What a prune to the newest checkpoint deletes, by the rules that it was asked to follow.
PRUNED = {
    "former": {"checkpoint-2"},
    "incremental": {"checkpoint-1"},
    "reflinked": {"checkpoint-1"},
}


@pytest.fixture(autouse=True)
def golden(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack("1.1", tmp_path))
    monkeypatch.setenv("CKPT_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def old_ckpt(old):
    program = old / "build/bindings/cli/ckpt"
    return lambda *words: subprocess.run([program, *words], capture_output=True, text=True)


@pytest.fixture
def old_python(old_environment):
    return lambda *words: subprocess.run([sys.executable, *words], env=old_environment, check=True)


def test_it_reads_what_this_version_reads_or_leaves_a_checkpoint_out(old_python):
    runs = [name for name in RUNS if name not in WITH_CLASSES]
    old_python(survey.__file__, "found", *runs)
    left_out = set()
    for name, theirs in pickle.loads(Path("found").read_bytes()).items():
        ours = survey.survey(place_of(name))
        assert survey.REFUSED not in ours.values()
        read = {key: value for key, value in theirs.items() if value != survey.REFUSED}
        assert read == {key: ours[key] for key in read}, name
        left_out |= {name} if read.keys() != ours.keys() else set()
    assert left_out == {*STORES, "tiered", "overlay-overwrite"}


def test_it_reads_an_object_as_its_parts(old_python):
    old_python(
        "-c",
        """import libckpt
found = libckpt.Run("objects").latest()
assert found.load("best") == {"loss": 0.25, "seen": [1]}
assert (found.load("trainer")["phase"], found.load("trainer")["share"]) == ("COOL", "1/7")
things = libckpt.Run("framework-objects").latest().load("things")
assert things["scaled"]["codes"].tolist() == [[1, 1], [1, 1]]
""",
    )


def test_it_refuses_to_resume_a_model_from_what_trains_of_it(old_python):
    old_python(
        "-c",
        """import contents_1_1, libckpt, pytest
with pytest.raises(libckpt.Error, match="0.(weight|bias)"):
    libckpt.Run("trainable").resume({"model": contents_1_1.network(0)})
""",
    )


@pytest.mark.parametrize(
    "source, expected",
    [
        ("compressed.ckptz", compressible()),
        ("best/release", weights(1)),
        ("ranks/checkpoint-5", contents.tiled(5)),
        ("incremental/checkpoint-2", contents.partly_frozen(2)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_its_command_converts_right_values(old_ckpt, source, expected):
    assert old_ckpt("convert", source, "out.safetensors").returncode == 0
    assert exactly(dict(load_file("out.safetensors"))) == exactly(expected)


@pytest.mark.parametrize("name", RUNS)
def test_its_prune_deletes_only_whole_checkpoints_that_its_rules_drop(old_ckpt, name):
    before = digests_of(Path(name))
    pruned = old_ckpt("prune", name, "--keep-last", "1")
    assert ("needs a later libckpt" in pruned.stderr) == (name == "budget")
    after = digests_of(Path(name))
    gone = {path for path in before if after.get(path) != before[path]}
    gone = {path for path in gone if not path.endswith((".lock", "history.jsonl"))}
    assert gone == {path for path in before if path.split("/")[0] in PRUNED.get(name, ())}
    assert libckpt.verify(place_of(name))


def test_a_crashed_overwrite_in_an_overlay_outlives_its_save(old_python):
    old_python(
        "-c",
        """import contents_1_0, libckpt
libckpt.Run("overlay-overwrite").save(3, contents_1_0.state(3))""",
    )
    assert models("overlay-overwrite") == exactly({1: weights(1), 2: weights(99), 3: weights(3)})


def test_what_it_saves_in_a_folder_reaches_the_store(old_python):
    old_python(
        "-c",
        """import contents_1_0, libckpt
run = libckpt.Run("tiered")
assert run.resume(contents_1_0.state(0)).step == 8
run.save(9, contents_1_0.state(9), {"loss": 0.5})""",
    )
    with libckpt.Run("tiered", remote=f"{contents.HERE}/store") as run:
        assert run.resume({"model": weights(0)}).step == 9
    stored = libckpt.Run(f"{contents.HERE}/store")
    assert exactly(stored.latest().load("model")) == exactly(weights(9))
    assert exactly(stored.best().load("model")) == exactly(weights(1))
