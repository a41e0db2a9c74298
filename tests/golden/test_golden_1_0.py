"""What libckpt 1.0 wrote opens, with the same values, in every later version."""

import ctypes
import json
import math
from pathlib import Path

import contents_1_0 as contents
import libckpt
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from contents_1_0 import state, weights
from golden_support import check_sums, exactly, models, resumed
from libckpt import Run
from libckpt._native.library import lib
from libckpt.numpy import load_file
from run_support import steps

pytestmark = pytest.mark.usefixtures("golden")

# Never update this: files that were made anew would prove nothing about those that users have.
SHA256_OF_SUMS = "37b5fad2b0d185e217c85f645eb694ab1c0b27f69cca7fedab808691537e46a0"


def test_the_files_are_those_that_were_released(golden):
    check_sums(golden, SHA256_OF_SUMS)


def test_all_pass_their_checksums_and_reading_changes_nothing(golden, digests):
    before = digests()
    for path in {*golden.iterdir(), golden / "sweep/run-0"}:
        if path.name not in ("SHA256SUMS", "sweep"):
            assert libckpt.verify(path) is True, path
    assert digests() == before


def test_every_dtype_has_its_bytes():
    reader, loaded, found = ctypes.c_void_p(), ctypes.c_void_p(), {}
    assert lib.ckpt_reader_open(b"plain.safetensors", None, reader, None) == 0  # NumPy has no F6.
    assert lib.ckpt_reader_load(reader, loaded, None) == 0
    for index in range(lib.ckpt_dict_count(loaded)):
        tensor = lib.ckpt_dict_at(loaded, index).contents
        dtype, shape = lib.ckpt_dtype_name(tensor.dtype).decode(), tensor.shape[: tensor.rank]
        found[tensor.name.decode()] = dtype, shape, ctypes.string_at(tensor.data, tensor.bytes)
    lib.ckpt_dict_free(loaded)
    lib.ckpt_reader_free(reader)
    assert found == contents.every_dtype()
    assert libckpt.safe_open("plain.safetensors", "np").metadata() == contents.METADATA


@pytest.mark.parametrize(
    "path, expected",
    [
        ("deduped.safetensors", contents.tied()),
        ("nested.safetensors", contents.nested()),
        ("compressed.ckptz", contents.compressible()),
        ("sharded", weights(1)),
        ("export", weights(20) | {"w": weights(20)["w"].astype(np.float16)}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_model_has_its_values(path, expected):
    assert exactly(load_file(path)) == exactly(expected)


def test_the_safetensors_package_reads_every_file(golden):
    files = {
        path: safetensors.deserialize(path.read_bytes()) for path in golden.rglob("*.safetensors")
    }
    theirs = files[golden / "plain.safetensors"]
    assert contents.every_dtype() == {
        name: (each["dtype"], each["shape"], each["data"]) for name, each in theirs
    }
    load = safetensors.numpy.load_file
    index = json.loads(Path("sharded/model.safetensors.index.json").read_text())["weight_map"]
    shards = {name: load(f"sharded/{file}")[name] for name, file in index.items()}
    assert len(set(index.values())) == 2 and exactly(shards) == exactly(weights(1))
    assert exactly(load("run/checkpoint-40/model.safetensors")) == exactly(weights(40))
    assert load("deduped.safetensors").keys() == {"embedding", "b"}
    blocks = [load(file)["w"] for file in sorted(golden.glob("ranks/*/model.rank-*"))]
    assert len(blocks) == 2 and exactly(np.vstack(blocks)) == exactly(weights(5)["w"])


def test_a_run_has_its_checkpoints_scores_and_files():
    run = Run("run")
    assert models("run") == exactly({step: weights(step) for step in (10, 20, 40)})
    assert [(each.pinned, set(each.items), each.metrics) for each in run.checkpoints()] == [
        (True, {"model", "optimizer"}, {"loss": 0.75}),
        (False, {"model"}, {"loss": 0.25, "bleu": 31.5}),
        (False, {"model", "optimizer"}, {"loss": 0.5}),
    ]
    best = run.best()
    assert best.step == 20
    assert {name: best.file(name).read_bytes() for name in best.files} == contents.FILES
    assert exactly([(each.step, each.metric, each.value) for each in run.history()]) == exactly(
        [
            (10, "loss", 0.75),
            (20, "loss", 0.25),
            (30, "loss", math.nan),
            (20, "bleu", 31.5),
            (30, "bleu", -math.inf),
            (40, "loss", 0.5),
        ]
    )


def test_a_run_goes_on_under_its_stored_policy():
    run = Run("run")
    assert (resumed(run, 10), resumed(run)) == (10, 40)
    for step, loss in {1000: 0.5, 1010: 0.125, 1020: 0.5, 1030: 0.5}.items():
        run.save(step, state(step), {"loss": loss, "bleu": 1})
    run.prune()
    assert steps(run) == [10, 20, 1000, 1010, 1030]  # Each is kept by another rule.
    assert [each.step for each in run.checkpoints() if "optimizer" in each.items] == [10, 1030]
    assert resumed(run) == 1030


def test_a_compressed_run_goes_on():
    run = Run("compressed-run", compress=True, keep_last=1)
    assert resumed(run) == 1
    run.save(2, state(2))
    assert steps(run) == [2] and resumed(run) == 2


def test_a_run_of_two_ranks_goes_on_in_one():
    run, target = Run("ranks"), {"model": weights(0), "data": {"position": np.array([0])}}
    found = Run("ranks", per_rank=["data"]).resume({"data": target["data"]})
    assert found.ranks == 2
    libckpt.restore(target["model"], found)  # Unlike a resume, it needs no torch for torch's files.
    assert exactly(target) == exactly({"model": weights(5), "data": {"position": np.array([100])}})
    assert load_file("ranks/checkpoint-5/data.rank-00001.safetensors")["position"].tolist() == [101]
    run.save(6, target)
    assert steps(run) == [5, 6]


def test_an_export_is_known_as_one_and_replaced():
    assert json.loads(Path("export/config.json").read_text()) == {"dtype": "float16"}
    Run("run").export("export", step=40)
    assert exactly(load_file("export")) == exactly(weights(40))


def test_a_note_still_belongs_to_its_trainer_checkpoint():
    checkpoint = Run("sweep/run-2").latest()
    assert (checkpoint.layout, checkpoint.pinned) == ("trainer", True)
    assert checkpoint.metrics == {"eval_loss": 0.5, "bleu": 12.5}
    assert exactly(checkpoint.load("model")) == exactly(weights(3))


def test_a_sweep_remembers_the_run_that_it_deleted():
    assert steps(Run("sweep/run-1")) == []
    Run("sweep/run-3").save(4, {"model": weights(4)}, {"eval_loss": 0.0625})
    board = libckpt.sweep("sweep", metric="eval_loss", mode="min", keep_best=1, final=True)
    assert [(each.name, each.score, each.step, each.parameters) for each in board.trials] == [
        ("run-3", 0.0625, 4, {}),
        ("run-0", 0.125, 1, {}),
        ("run-2", 0.5, 3, {"rate": 0.01}),
        ("run-1", 0.875, 2, {}),
    ]
    assert [steps(Run(f"sweep/run-{number}")) for number in range(4)] == [[], [], [3], [4]]


@pytest.mark.parametrize("folder", ["crashed-overwrite", "crashed-rewind"])
def test_a_save_that_crashed_is_seen_and_then_finished(folder):
    hidden, expected = Path(folder, ".ckpt"), {1: weights(1), 2: weights(99)}
    assert list(hidden.glob("pending-*")) and not Path(folder, "checkpoint-2").exists()
    assert models(folder) == exactly(expected)

    Run(folder).save(3, {"model": weights(7)})
    assert models(folder) == exactly(expected | {3: weights(7)})
    assert not list(hidden.glob("pending-*")) and not list(hidden.glob("work-*"))
    aside = [exactly({3: weights(3), 4: weights(4)})] if folder == "crashed-rewind" else []
    assert list(map(models, hidden.glob("rewound-*"))) == aside
