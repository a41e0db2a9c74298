"""The plug-in's files as sources, beside the pickles that the same fit writes without it."""

import dataclasses
import json
import os
import runpy
import shutil
import subprocess
from pathlib import Path

import libckpt
import libckpt.torch
import lightning.pytorch as pl
import pytest
import safetensors.torch
import torch
from libckpt.lightning import CheckpointIO, load_from_checkpoint
from test_lightning import QUIET, Steps, assert_same

pytestmark = pytest.mark.filterwarnings("ignore")


class Model(Steps, pl.LightningModule):
    def on_save_checkpoint(self, checkpoint):
        checkpoint["ema"] = {name: 2 * each for name, each in self.state_dict().items()}


@pytest.fixture(scope="module")
def fits(tmp_path_factory):
    root = tmp_path_factory.mktemp("fits")
    for name, plugins in (("ours", [CheckpointIO()]), ("pickled", [])):
        keeper = pl.callbacks.ModelCheckpoint(
            root / name, "{epoch}", monitor="loss", save_top_k=-1, save_last=True
        )
        trainer = pl.Trainer(
            accelerator="cpu", max_epochs=3, plugins=plugins, callbacks=[keeper], **QUIET
        )
        data = torch.randn(16, 4, generator=torch.Generator().manual_seed(1))
        trainer.fit(Model(), torch.utils.data.DataLoader(data, batch_size=8))
    return root


@pytest.fixture(scope="module")
def last(fits):
    return fits / "ours" / "last.ckpt"


@pytest.fixture(scope="module")
def saved(fits):
    return torch.load(fits / "pickled" / "last.ckpt", weights_only=False)


@pytest.fixture(params=["ours", "pickled"])
def folder(fits, request):
    return fits / request.param


def ckpt(*words, status=0):
    done = subprocess.run([os.environ["CKPT"], *map(str, words)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def assert_equal(ours, theirs):
    torch.testing.assert_close(dict(ours), dict(theirs), rtol=0, atol=0)


def flip_last_bit(path):
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("item", [None, "state_dict", "ema"])
def test_a_restore_takes_the_weights_or_the_named_entry(folder, saved, item):
    model = Model()
    report = libckpt.restore(model, folder / "last.ckpt", item=item)
    assert_equal(model.state_dict(), saved[item or "state_dict"])
    assert report.loaded == list(saved["state_dict"]) and not report.skipped


def test_rules_see_the_names_of_the_module(folder, saved):
    net = Model().net
    libckpt.restore(net, folder / "last.ckpt", rename={"net": ""}, skip="2")
    assert torch.equal(net[0].weight, saved["state_dict"]["net.0.weight"])
    assert torch.equal(net[2].weight, Model().net[2].weight)


def test_an_absent_entry_is_refused_with_those_that_there_are(folder):
    with pytest.raises(libckpt.Error, match=r'no entry "emma" \(found: epoch, .*state_dict'):
        libckpt.restore(Model(), folder / "last.ckpt", item="emma")
    with pytest.raises(libckpt.Error, match="holds no tensors"):
        libckpt.restore(Model(), folder / "last.ckpt", item="epoch")


@pytest.mark.parametrize(
    "keys", [("model", "state_dict"), ("model", "model_state_dict"), ("a", "model")]
)
def test_pickles_and_our_files_have_the_same_default_entry(tmp_path, keys):
    state = {key: {"w": torch.tensor(float(index))} for index, key in enumerate(keys)}
    for save in (torch.save, CheckpointIO().save_checkpoint):
        save(state, tmp_path / "a.ckpt")
        target = {"w": torch.zeros(())}
        libckpt.restore(target, tmp_path / "a.ckpt")
        assert target["w"] == 1


def test_lazy_parameters_and_extra_state_are_restored(tmp_path):
    class Noted(torch.nn.Module):
        note = None

        def get_extra_state(self):
            return {"note": self.note}

        def set_extra_state(self, state):
            self.note = state["note"]

    weights = {"0.weight": torch.ones(2, 3), "1._extra_state": {"note": "a"}}
    CheckpointIO().save_checkpoint({"epoch": 1, "state_dict": weights}, tmp_path / "a.ckpt")
    model = torch.nn.Sequential(torch.nn.LazyLinear(2, bias=False), Noted())
    libckpt.restore(model, tmp_path / "a.ckpt")
    assert model[1].note == "a" and torch.equal(model[0].weight, weights["0.weight"])


@pytest.mark.parametrize(
    ("entry", "rules"),
    [
        ("state_dict", {"rename": {"state_dict.": ""}, "strict": False}),
        ("state_dict", {"rename": {"state_dict": ""}, "only": "net"}),
        ("ema", {"rename": {"ema": ""}, "only": "net"}),
    ],
)
def test_rules_for_the_dotted_names_still_get_those(last, saved, entry, rules):
    report = libckpt.restore(model := Model(), last, **rules)
    assert_equal(model.state_dict(), saved[entry])
    assert not report.unmatched


def test_a_renamed_entry_that_does_not_fit_is_not_replaced_by_the_default(last):
    with pytest.raises(libckpt.Error, match="nothing would be loaded"):
        libckpt.restore(Model(), last, rename={"ema": "other"}, strict=False)


def test_a_fallback_fills_the_model_and_its_copy(folder, saved, tmp_path):
    state = {name: Model() for name in ("model", "ema", "teacher")}
    with libckpt.Run(tmp_path, weights=list(state)) as run:
        assert run.resume(state, fallback=folder / "last.ckpt").path == folder / "last.ckpt"
    for name, entry in (("model", "state_dict"), ("ema", "ema"), ("teacher", "state_dict")):
        assert_equal(state[name].state_dict(), saved[entry])


@pytest.mark.parametrize("dest", ["model.safetensors", "."])
def test_a_conversion_gives_the_weights(folder, saved, tmp_path, dest):
    libckpt.convert(folder / "last.ckpt", tmp_path / "new" if dest == "." else tmp_path / dest)
    [file] = tmp_path.rglob("model.safetensors")
    assert_equal(safetensors.torch.load_file(file), saved["state_dict"])
    assert (
        libckpt.diff(folder / "last.ckpt", file) == libckpt.diff(file, folder / "last.ckpt") == []
    )


def test_the_command_converts_and_names_what_it_leaves_out(last, saved, tmp_path):
    file = tmp_path / "model.safetensors"
    said = ckpt("convert", last, file).stderr
    assert "optimizer_states" in said and "ends in .ckpt keeps" in said
    assert "Identical" in ckpt("diff", last, file).stdout
    assert not ckpt("convert", last, file, "--item", "ema", "--rename", "net=").stderr
    assert torch.equal(safetensors.torch.load_file(file)["0.bias"], saved["ema"]["net.0.bias"])
    assert "Identical" not in ckpt("diff", last, file, status=1).stdout


@pytest.mark.parametrize(
    ("names", "item"),
    [(["a.ckptz", "b.safetensors"], None), (["a.ckptz", "b.ckpt"], None), (["a.safetensors"], ".")],
)
def test_repacking_keeps_the_whole_state(last, tmp_path, caplog, names, item):
    source = last
    for name in names:
        libckpt.convert(source, source := tmp_path / name, item=item)
    assert_same(CheckpointIO().load_checkpoint(source), CheckpointIO().load_checkpoint(last))
    assert not caplog.records


def test_a_conversion_with_dotted_rules_gives_dotted_names(last, saved, tmp_path):
    libckpt.convert(last, file := tmp_path / "a.safetensors", only="state_dict")
    dotted = {f"state_dict.{name}": each for name, each in saved["state_dict"].items()}
    assert_equal(safetensors.torch.load_file(file), dotted)
    assert {each.change for each in libckpt.diff(last, file)} == {"removed"}


def test_bare_weights_are_never_named_as_a_lightning_checkpoint(last, tmp_path):
    with pytest.raises(ValueError, match="writes no .ckpt"):
        libckpt.convert(last, tmp_path / "a.ckpt", item="state_dict")


def test_epochs_average_as_their_pickles_do(fits, tmp_path):
    ours, pickled = (sorted((fits / name).glob("epoch=*")) for name in ("ours", "pickled"))
    expected = libckpt.average(pickled, tmp_path / "expected.safetensors")
    mixed = libckpt.average([pickled[0], *ours[1:]], tmp_path / "mixed.safetensors")
    # The count of batches is an integer, and comes from the highest step in any order.
    ckpt("average", *reversed(ours), "-o", tmp_path / "ours")
    for file in (mixed, tmp_path / "ours" / "model.safetensors"):
        assert_equal(safetensors.torch.load_file(file), safetensors.torch.load_file(expected))
    assert libckpt.diff(ours[-1], expected)


def test_an_average_named_ckpt_is_the_newest_checkpoint_with_the_mean(fits, saved, tmp_path):
    epochs = sorted((fits / "ours").glob("epoch=*"), reverse=True)
    mean = libckpt.average(epochs, tmp_path / "mean.safetensors")
    whole = libckpt.average(epochs, tmp_path / "mean.ckpt")
    assert_equal(load_from_checkpoint(Model, whole).state_dict(), libckpt.torch.load_file(mean))
    loaded = CheckpointIO().load_checkpoint(whole)
    assert_same(loaded["optimizer_states"], saved["optimizer_states"])


def test_two_checkpoints_are_compared_in_full_unless_an_item_is_named(fits, last):
    first, pickled = fits / "ours" / "epoch=0.ckpt", fits / "pickled"
    assert "optimizer_states.0.state.0.exp_avg" in {each.name for each in libckpt.diff(first, last)}
    expected = libckpt.diff(pickled / "epoch=0.ckpt", pickled / "last.ckpt")
    assert set(libckpt.diff(first, last, item="state_dict")) == set(expected)
    assert libckpt.diff(last, pickled / "last.ckpt") == []


def test_damage_to_the_weights_fails_a_restore(tmp_path):
    CheckpointIO().save_checkpoint(
        {"state_dict": {"w": torch.ones(2)}}, file := tmp_path / "a.ckpt"
    )
    flip_last_bit(file)
    with pytest.raises(libckpt.Error, match='"state_dict.w" fails its checksum'):
        libckpt.restore({"w": torch.zeros(2)}, file)


def test_verify_checks_each_file_of_a_folder(fits, tmp_path):
    folder = shutil.copytree(fits / "ours", tmp_path / "copy")
    assert libckpt.verify(folder)
    flip_last_bit(folder / "epoch=1.ckpt")
    (folder / "last-v1.ckpt").symlink_to("gone.ckpt")
    shutil.copy(fits / "pickled" / "last.ckpt", folder / "old.ckpt")
    with pytest.raises(libckpt.Error, match="epoch=1.ckpt.*checksum"):
        libckpt.verify(folder)
    findings = json.loads(ckpt("verify", folder, "--json", status=1).stdout)["findings"]
    assert {os.path.basename(each["path"]): each["result"] for each in findings} == {
        "epoch=0.ckpt": "ok",
        "epoch=1.ckpt": "damaged",
        "epoch=2.ckpt": "ok",
        "last.ckpt": "ok",
        "last-v1.ckpt": "damaged",
        "old.ckpt": "ok",
    }


def test_a_model_folder_is_verified_despite_a_pickle_in_it(fits, last, tmp_path):
    libckpt.convert(last, folder := tmp_path / "model")
    shutil.copy(fits / "pickled" / "last.ckpt", folder / "old.ckpt")
    assert libckpt.verify(folder)
    flip_last_bit(folder / "model.safetensors")
    with pytest.raises(libckpt.Error, match="checksum"):
        libckpt.verify(folder)


def test_a_file_of_1_0_loads_with_its_classes():
    golden = Path(__file__).parents[2] / "golden"
    expected = runpy.run_path(golden / "lightning_1_0.py")["checkpoint"]()
    loaded = CheckpointIO().load_checkpoint(golden / "1.0-lightning/classes.ckpt")
    assert repr(loaded) == repr(expected)
    assert type(loaded["hyper_parameters"]) is type(expected["hyper_parameters"])
    assert loaded["state_dict"]._metadata == expected["state_dict"]._metadata


def test_a_class_of_the_program_must_be_registered_for_the_save_and_the_load(tmp_path):
    @dataclasses.dataclass
    class Recipe:
        rate: float

    checkpoint, file = {"hyper_parameters": {"recipe": Recipe(0.5)}}, tmp_path / "a.ckpt"
    with pytest.raises(TypeError, match=r'\["recipe"\]: .*libckpt.register\(Recipe\)'):
        CheckpointIO().save_checkpoint(checkpoint, file)
    libckpt.register(Recipe)
    CheckpointIO().save_checkpoint(checkpoint, file)
    assert CheckpointIO().load_checkpoint(file) == checkpoint
