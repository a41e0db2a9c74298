"""Fits that resume from a damaged last.ckpt. As a program, this file is one of two ranks."""

import datetime
import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import libckpt
import lightning.pytorch as pl
import pytest
import pytorch_lightning
import torch
from libckpt.lightning import CheckpointIO, load_from_checkpoint
from test_lightning import QUIET, checkpoints

pytestmark = pytest.mark.filterwarnings("ignore")


class Steps:
    """Each epoch is one step, and scores better than the one before."""

    resumed_at = None

    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.layer = torch.nn.Linear(4, 1)

    def on_load_checkpoint(self, checkpoint):
        self.resumed_at = checkpoint["global_step"]

    def training_step(self, batch):
        self.log("score", -float(self.global_step))
        return self.layer(batch).square().mean()

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.1)


class Model(Steps, pl.LightningModule):
    pass


class OtherModel(Steps, pytorch_lightning.LightningModule):
    pass


DATA = torch.utils.data.DataLoader(torch.arange(8.0).view(2, 4), batch_size=2)
KEEPING = {
    "default": {},
    "top 2": {"monitor": "score", "save_top_k": 2},
    "only last": {"save_top_k": 0, "every_n_train_steps": 1},
    "link": {"save_last": "link"},
    "link to the best": {"save_last": "link", "monitor": "score", "filename": "best"},
}


def trainer(folder, epochs, *, package=pl, plugin=None, more=None, **keeping):
    saver = package.callbacks.ModelCheckpoint(
        folder, **{"filename": "{step}", "save_last": True} | keeping
    )
    plugins = [CheckpointIO()] if plugin is None else plugin
    options = QUIET | {"accelerator": "cpu", "limit_val_batches": 0} | (more or {})
    return package.Trainer(max_epochs=epochs, plugins=plugins, callbacks=[saver], **options)


def fit(folder, epochs, resume="last", *, seed=0, package=pl, **options):
    model = (Model if package is pl else OtherModel)(seed)
    trainer(folder, epochs, package=package, **options).fit(model, DATA, ckpt_path=resume)
    return model


def flip(file, at=-1):
    data = bytearray(file.read_bytes())
    data[at] ^= 1
    file.write_bytes(data)


def cut(file):
    os.truncate(file, file.stat().st_size // 2)


DAMAGE = {
    "data": flip,
    "header": lambda file: flip(file, 100),
    "length": lambda file: flip(file, 6),
    "cut": cut,
    "empty": lambda file: os.truncate(file, 0),
}


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.exists()}


def assert_same_weights(ours, theirs):
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("keeping", "damage", "substitute", "step"),
    [
        *(("default", damage, "step=3.ckpt", 3) for damage in DAMAGE),
        ("top 2", "cut", "step=3.ckpt", 3),
        ("only last", "cut", "last.ckpt.previous", 2),
        ("link", "data", "last.ckpt.previous", 2),
        ("link to the best", "cut", "last.ckpt.previous", 2),
    ],
)
def test_a_fit_falls_back_and_ends_as_an_undisturbed_one(
    tmp_path, caplog, keeping, damage, substitute, step
):
    calm, folder, options = tmp_path / "calm", tmp_path / "hit", KEEPING[keeping]
    expected = fit(calm, 6, **options)
    fit(folder, 3, **options)
    DAMAGE[damage](folder / "last.ckpt")
    damaged = (folder / "last.ckpt").read_bytes()
    model = fit(folder, 6, **options)

    assert model.resumed_at == step
    assert_same_weights(model, expected)
    [aside] = folder.glob("*.damaged")
    assert aside.read_bytes() == damaged
    [warning] = [each.message for each in caplog.records if each.name == "libckpt"]
    assert warning.startswith(f"{folder / 'last.ckpt'}: ") and warning.endswith(str(aside))
    assert f"resuming from {folder / substitute}, at step {step}" in warning
    assert {*os.listdir(folder)} == {*os.listdir(calm), aside.name}
    assert libckpt.verify(folder)
    assert_same_weights(load_from_checkpoint(Model, folder / "last.ckpt"), expected)


@pytest.mark.parametrize("package", [pl, pytorch_lightning])
def test_a_dangling_link_is_not_a_fresh_start(tmp_path, caplog, package):
    options = {"save_last": "link", "save_top_k": -1, "package": package}
    fit(tmp_path, 11, **options)
    (tmp_path / "step=11.ckpt").unlink()
    os.utime(tmp_path / "step=2.ckpt")  # This has the latest time, and step=9 the last name.
    assert fit(tmp_path, 12, **options).resumed_at == 10
    assert "last.ckpt: is a link to step=11.ckpt, which is gone; resuming from" in caplog.text
    assert os.readlink(tmp_path / "last.ckpt") == "step=12.ckpt"
    assert len(checkpoints(tmp_path)) == 13


def test_a_kill_in_lightnings_relinking_leaves_the_link(tmp_path, monkeypatch):
    fit(tmp_path, 2, save_last="link")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(os, "symlink", lambda *_: 1 / 0)
        fit(tmp_path, 3, save_last="link")
    assert fit(tmp_path, 4, save_last="link").resumed_at == 3


def test_the_first_checkpoint_goes_on_under_the_same_last_name(tmp_path):
    fit(tmp_path, 1)
    cut(tmp_path / "last.ckpt")
    assert fit(tmp_path, 2, tmp_path / "last.ckpt").resumed_at == 1
    assert checkpoints(tmp_path) == ["last.ckpt", "step=2.ckpt"]


def test_a_fit_that_saves_nothing_after_a_fallback_leaves_a_last(tmp_path):
    fit(tmp_path, 2)
    for _ in range(2):
        cut(tmp_path / "last.ckpt")
        fit(tmp_path, 2)
    assert len(list(tmp_path.glob("last.ckpt.damaged*"))) == 2
    assert fit(tmp_path, 3).resumed_at == 2


def test_damaged_substitutes_bare_weights_and_averages_are_passed_over(tmp_path, caplog):
    first = trainer(tmp_path, 3, save_top_k=-1)
    first.fit(Model(), DATA)
    first.save_checkpoint(tmp_path / "weights.ckpt", weights_only=True)
    libckpt.average(tmp_path.glob("step=*"), tmp_path / "mean.ckpt")
    flip(tmp_path / "last.ckpt")
    flip(tmp_path / "step=3.ckpt")
    assert fit(tmp_path, 4, save_top_k=-1).resumed_at == 2
    assert "step=3.ckpt: tensor" in caplog.text


@pytest.mark.parametrize("damage", ["data", "cut"])
def test_another_fit_in_the_folder_is_never_taken(tmp_path, damage):
    expected = fit(tmp_path / "calm", 3, seed=1)
    fit(tmp_path, 5, None)
    fit(tmp_path, 2, None, seed=1)
    before = (tmp_path / "last.ckpt").read_bytes()
    DAMAGE[damage](tmp_path / "last-v1.ckpt")
    assert_same_weights(fit(tmp_path, 3), expected)
    assert checkpoints(tmp_path) == ["last-v1.ckpt", "last.ckpt", "step=3.ckpt", "step=5.ckpt"]
    assert (tmp_path / "last.ckpt").read_bytes() == before


@pytest.mark.parametrize("damage", ["data", "cut"])
def test_without_a_sound_checkpoint_of_the_fit_it_is_an_error(tmp_path, damage):
    for epochs in (5, 2):  # The second fit takes the name last.ckpt from the first.
        fit(tmp_path, epochs, None, enable_version_counter=False)
    (tmp_path / "step=2.ckpt").unlink()
    DAMAGE[damage](tmp_path / "last.ckpt")
    before = contents(tmp_path)
    with pytest.raises(libckpt.Error, match="last.ckpt: .*no sound checkpoint") as raised:
        fit(tmp_path, 6)
    assert raised.value.status == "damaged" and contents(tmp_path) == before


def test_steps_that_were_given_up_are_not_taken_but_earlier_starts_are(tmp_path):
    fit(tmp_path, 5, save_top_k=-1)
    fit(tmp_path, 3, tmp_path / "step=2.ckpt", save_top_k=-1)
    (tmp_path / "step=3-v1.ckpt").unlink()
    cut(tmp_path / "last.ckpt")
    assert fit(tmp_path, 3, save_top_k=-1).resumed_at == 2


def test_a_file_chosen_for_its_contents_has_no_substitute(tmp_path):
    fit(tmp_path, 3, save_top_k=-1)
    shutil.copy(tmp_path / "last.ckpt", tmp_path / "last_good.ckpt")
    for name in ("last.ckpt", "last_good.ckpt", "step=3.ckpt"):
        flip(tmp_path / name)
    before, checking = contents(tmp_path), {"more": {"limit_val_batches": 1}}
    for use in (
        lambda: fit(tmp_path, 4, tmp_path / "step=3.ckpt"),
        lambda: fit(tmp_path, 4, tmp_path / "last_good.ckpt"),
        lambda: trainer(tmp_path, 4, **checking).validate(Model(), DATA, ckpt_path="last"),
        lambda: load_from_checkpoint(Model, tmp_path / "last.ckpt"),
    ):
        with pytest.raises(libckpt.Error, match="fails its checksum$"):
            use()
    assert contents(tmp_path) == before


def test_another_runs_folder_is_left_as_it_is(tmp_path):
    fit(tmp_path / "old", 2)
    cut(tmp_path / "old" / "last.ckpt")
    before = contents(tmp_path / "old")
    assert fit(tmp_path / "new", 3, tmp_path / "old" / "last.ckpt").resumed_at == 2
    assert contents(tmp_path / "old") == before


def test_a_file_without_an_id_vouches_only_for_those_that_it_lists(tmp_path):
    fit(tmp_path, 5, None, enable_version_counter=False)
    fit(tmp_path, 2, None, enable_version_counter=False)
    (tmp_path / ".last.ckpt.fit").unlink()
    for file in tmp_path.glob("*.ckpt"):  # Outside a Trainer, it writes what 1.0 did.
        CheckpointIO().save_checkpoint(CheckpointIO().load_checkpoint(file), file)
    flip(tmp_path / "last.ckpt")
    assert fit(tmp_path, 2).resumed_at == 2
    cut(tmp_path / "last.ckpt")
    with pytest.raises(libckpt.Error, match="no sound checkpoint"):
        fit(tmp_path, 3)


def test_an_untrusted_pickle_is_not_taken_for_damage(tmp_path):
    fit(tmp_path, 2)
    torch.save({"hook": Path("a")}, tmp_path / "last.ckpt")
    with pytest.raises(libckpt.Error, match="pass weights_only=False$"):
        fit(tmp_path, 3)


def test_the_previous_is_kept_only_where_it_is_wanted_and_needed(tmp_path, monkeypatch, caplog):
    def refuse(*_):
        raise OSError(errno.EPERM, "no hard links")

    fit(tmp_path / "twin", 3)
    fit(tmp_path / "off", 3, plugin=[CheckpointIO(keep_previous=False)], **KEEPING["only last"])
    monkeypatch.setattr(os, "link", refuse)
    fit(tmp_path / "unable", 3, **KEEPING["only last"])
    assert len(list(tmp_path.glob("*/last.ckpt"))) == 3 and not list(tmp_path.glob("*/*.previous"))
    assert caplog.text.count("cannot keep the checkpoint before it") == 1


def test_all_ranks_fall_back_if_one_finds_damage(tmp_path):
    fit(tmp_path / "fit", 3, save_top_k=-1)
    # The second rank gets a folder of its own, as on another machine.
    shutil.copytree(tmp_path / "fit", tmp_path / "1" / "fit")
    flip(tmp_path / "fit" / "last.ckpt")
    flip(tmp_path / "1" / "fit" / "step=3.ckpt")
    subprocess.run([sys.executable, __file__], cwd=tmp_path, check=True)
    assert [(folder / "resumed").read_text() for folder in (tmp_path, tmp_path / "1")] == ["2", "2"]
    assert (tmp_path / "fit" / "last.ckpt.damaged").exists()


class OnItsOwnMachine(Model):
    def setup(self, stage):
        os.chdir("1" if self.global_rank else ".")

    def on_train_start(self):
        Path("resumed").write_text(str(self.resumed_at))


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    strategy = pl.strategies.DDPStrategy(
        start_method="fork", timeout=datetime.timedelta(seconds=60)
    )
    ranks = {"devices": 2, "strategy": strategy}
    trainer("fit", 4, save_top_k=-1, more=ranks).fit(
        OnItsOwnMachine(), DATA, ckpt_path="fit/last.ckpt"
    )
