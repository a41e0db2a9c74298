"""What libckpt 1.1 wrote opens, with the same values, in every later version.

The files that need a framework are read by python/frameworks/test_golden_objects.py.
"""

import fractions
from pathlib import Path

import contents_1_1 as contents
import libckpt
import pytest
from contents_1_0 import compressible, state, weights
from contents_1_1 import HERE
from golden_support import check_sums, exactly, models, place_of, resumed
from libckpt import Run
from libckpt.numpy import load_file
from run_support import steps

pytestmark = pytest.mark.usefixtures("golden")

RELEASE = "1.1"
# Never update this: files that were made anew would prove nothing about those that users have.
SHA256_OF_SUMS = "69711d120cd21af4f9eb0e921602f0b214ab659bc77bbf12bd131b7680737d3e"


def at(*numbers):
    return exactly({step: weights(step) for step in numbers})


def marks(run):
    return {each.step: (each.metrics, each.pinned) for each in run.checkpoints()}


def test_the_files_are_those_that_were_released(golden):
    check_sums(golden, SHA256_OF_SUMS)


def test_all_pass_their_checksums_and_reading_changes_nothing(golden, digests):
    before = digests()
    others = {"SHA256SUMS", "NOT_IN_GIT.json", "interrupted-export", "save_pretrained.safetensors"}
    for name in {path.name for path in golden.iterdir()} - others:
        assert libckpt.verify(place_of(name)) is True, name
    assert digests() == before


@pytest.mark.parametrize(
    "path, expected",
    [
        ("compressed.ckptz", compressible()),
        ("objects.safetensors", contents.standard(1)),
        ("best/release", weights(1)),
        ("incremental/checkpoint-1", contents.partly_frozen(1)),
        ("incremental/checkpoint-2", contents.partly_frozen(2)),
        ("reflinked/checkpoint-2", weights(1)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_model_has_its_values(path, expected):
    assert exactly(dict(load_file(path))) == exactly(expected)


def test_the_blocks_of_ranks_make_their_tensors():
    assert exactly(load_file(Run("ranks").export("out", step=5))) == exactly(contents.tiled(5))


def test_a_checkpoint_has_its_metadata_and_all_its_items():
    target = contents.averaged(0)
    assert Run("described").resume(target).metadata == contents.METADATA
    assert exactly(target) == exactly(contents.averaged(1))


def test_a_stored_budget_still_holds():
    run = Run("budget")
    assert models("budget") == at(1, 2, 3)
    run.save(4, state(4) | {"large": {"zeros": bytes(1_000_000)}}, {"loss": 0.875})
    run.prune()
    assert steps(run) == [4]


def test_a_former_rule_still_keeps_its_checkpoint():
    with Run("former", keep_last=1) as run:
        assert resumed(run) == 4
        for step in 6, 7:
            run.save(step, state(step))
    assert models("former") == at(2, 7)


def test_the_exported_best_yields_only_to_a_better_one():
    with Run("best", keep_last=1, export_best="best/release", metric="loss", mode="min") as run:
        assert resumed(run) == 2
        for step, loss, best in (3, 0.375, 1), (4, 0.125, 4):
            run.save(step, state(step), {"loss": loss})
            assert exactly(load_file("best/release")) == exactly(weights(best))


@pytest.mark.parametrize(
    "folder, model", [("incremental", contents.partly_frozen(2)), ("reflinked", weights(1))]
)
def test_shared_files_outlive_the_checkpoint_that_wrote_them(folder, model):
    run = Run(folder)
    run.prune(keep_last=1)
    assert steps(run) == [2] and exactly(dict(load_file(f"{folder}/checkpoint-2"))) == exactly(
        model
    )


def test_objects_of_a_programs_own_classes_resume():
    libckpt.register(fractions.Fraction, to_state=str, from_state=fractions.Fraction)
    target = {"model": weights(0), **contents.own_classes(0)}
    Run("objects").resume(target)
    assert exactly(target) == exactly({"model": weights(1), **contents.own_classes(1)})
    assert target["trainer"]["best"] is target["best"]


def test_a_train_state_resumes_and_exports_its_parameters():
    target, run = contents.train_state(0), Run("train-state")
    run.resume(target)
    assert exactly(target) == exactly(contents.train_state(1))
    expected = {f"params.{name}": each for name, each in weights(1).items()}
    assert exactly(load_file(run.export("out", step=1))) == exactly(expected)


@pytest.mark.parametrize(
    "folder, expected",
    [("overlay-overwrite", {1: weights(1), 2: weights(99)}), ("overlay-prune", {2: weights(2)})],
)
def test_a_crash_in_an_overlay_is_seen_and_then_finished(folder, expected):
    assert models(folder) == exactly(expected)
    Run(folder).save(3, {"model": weights(3)})
    assert models(folder) == exactly(expected | {3: weights(3)})
    assert not list(Path(folder, ".ckpt").glob("*-checkpoint-*"))
    assert len(list(Path(folder).glob("checkpoint-*"))) == len(expected) + 1


def test_a_store_has_its_checkpoints_and_marks():
    assert models(f"{HERE}/store") == at(1, 2, 5, 7)
    run = Run(f"{HERE}/store")
    assert marks(run) == {
        1: ({"loss": 0.125}, False),
        2: ({"loss": 0.75}, False),
        5: ({"loss": 0.75}, True),
        7: ({"loss": 0.5}, False),
    }
    assert run.latest().metadata == contents.METADATA


def test_a_store_resumes_on_an_empty_disk():
    with Run("empty", remote=f"{HERE}/store") as run:
        assert resumed(run) == 7


def test_a_folder_sends_its_store_what_that_lacks():
    with Run("tiered", remote=f"{HERE}/store") as run:
        assert resumed(run) == 8
    assert models(f"{HERE}/store") == at(1, 2, 5, 7, 8)
    assert marks(Run(f"{HERE}/store"))[7] == ({"loss": 0.5, "bleu": 31.5}, True)


@pytest.mark.parametrize(
    "store, kept", [("rewound-store", [1, 2]), ("adopted-store", [1, 2]), ("long-store", [203])]
)
def test_a_run_by_url_goes_on(store, kept):
    with Run(f"{HERE}/{store}") as run:
        assert resumed(run) == kept[-1]
        run.save(300, state(300))
    assert models(f"{HERE}/{store}") == at(*kept, 300)


def test_what_a_rewind_set_aside_in_a_store_stays_until_it_is_pruned():
    def aside():
        return list(Path("rewound-store/checkpoint-3").glob("*/model.ckptz"))

    with Run(f"{HERE}/rewound-store") as run:
        run.resume(state(0))
        run.save(4, state(4))
        run.wait()
        assert aside()
        run.prune(rewound=True)
    assert not aside()


def test_a_long_store_has_its_whole_history():
    history = [(each.step, each.value) for each in Run(f"{HERE}/long-store").history()]
    assert history == [(step, step / 4) for step in range(1, 204, 50)]


def test_an_interrupted_export_is_refused_and_then_replaced():
    url = f"{HERE}/interrupted-export"
    with pytest.raises(libckpt.Error, match="export"):
        load_file(url)
    Run("budget").export(url, step=3)
    assert exactly(load_file(url)) == exactly(weights(3))
