"""The CheckpointIO under real fits. Run as a program, this file is a fit that dies in a save."""

import argparse
import collections
import datetime
import os
import signal
import subprocess
import sys
from pathlib import Path

import libckpt
import lightning.pytorch as pl
import numpy as np
import pytest
import pytorch_lightning
import safetensors
import torch
from libckpt.lightning import CheckpointIO, load_from_checkpoint
from lightning.fabric.utilities.data import AttributeDict

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
SETTINGS = {
    "options": argparse.Namespace(data=Path("data/train"), sizes=(1, torch.Size([2, 3]))),
    "extra": AttributeDict(tags={"a"}, dtype=torch.bfloat16, device=torch.device("cpu")),
}

pytestmark = pytest.mark.filterwarnings("ignore")


class Steps:
    def __init__(self, options=None, extra=None):
        super().__init__()
        self.save_hyperparameters({"options": options, "extra": extra})
        torch.manual_seed(0)
        self.net = torch.nn.Sequential(
            torch.nn.Linear(4, 256), torch.nn.BatchNorm1d(256), torch.nn.Linear(256, 1)
        )

    def training_step(self, batch, index):
        loss = (self.net(batch) - batch[:, :1]).square().mean()
        self.log("loss", loss, on_step=False, on_epoch=True)
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 1e-3)
        return [optimizer], [torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 4])]


class Model(Steps, pl.LightningModule):
    pass


class OtherModel(Steps, pytorch_lightning.LightningModule):
    pass


def fit(folder, *, epochs=6, plugins=None, callbacks=(), package=pl, resume="last"):
    model = (Model if package is pl else OtherModel)(**SETTINGS)
    keeper = package.callbacks.ModelCheckpoint(
        folder, "{epoch}", monitor="loss", save_top_k=2, save_last=True
    )
    scaler = torch.amp.GradScaler("cpu", init_scale=4.0, growth_interval=3)
    precision = package.plugins.MixedPrecision("16-mixed", "cpu", scaler)
    trainer = package.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        plugins=[precision, *([CheckpointIO(model)] if plugins is None else plugins)],
        callbacks=[keeper, package.callbacks.EarlyStopping("loss", patience=9), *callbacks],
        **QUIET,
    )
    data = torch.randn(16, 4, generator=torch.Generator().manual_seed(1))
    trainer.fit(model, torch.utils.data.DataLoader(data, batch_size=8), ckpt_path=resume)
    return model


class Fatal(torch.Tensor):
    def __getitem__(self, index):
        os.kill(os.getpid(), signal.SIGKILL)


class DieInSave(pl.Callback):
    """Ends last.ckpt of epoch 3 with a lazily negated tensor, which the writer has to call back."""

    saves = 0

    def on_save_checkpoint(self, trainer, module, checkpoint):
        self.saves += trainer.current_epoch == 3
        if self.saves == 2:
            checkpoint["zzz"] = torch.tensor([1j]).conj().imag.as_subclass(Fatal)


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, dict):
        assert list(ours) == list(theirs)
        assert getattr(ours, "_metadata", None) == getattr(theirs, "_metadata", None)
        ours, theirs = list(ours.values()), list(theirs.values())
    if isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(ours, torch.Tensor):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    else:
        assert ours == theirs


def checkpoints(folder):
    return sorted(path.name for path in folder.glob("*.ckpt"))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished") / "new" / "folder"
    return fit(folder), folder / "last.ckpt"


def test_a_fit_killed_in_a_save_resumes_exactly(finished, tmp_path):
    assert subprocess.run([sys.executable, __file__, tmp_path]).returncode == -signal.SIGKILL
    [unfinished] = tmp_path.glob(".ckpt-*")
    assert unfinished.stat().st_size
    io, last = CheckpointIO(), tmp_path / "last.ckpt"
    assert io.load_checkpoint(last)["epoch"] == 2
    assert io.load_checkpoint(tmp_path / "epoch=3.ckpt")["epoch"] == 3
    fit(tmp_path)
    ours, theirs = io.load_checkpoint(last), io.load_checkpoint(finished[1])
    for key in ("global_step", "state_dict", "optimizer_states", "lr_schedulers", "MixedPrecision"):
        assert_same(ours[key], theirs[key])


def test_a_payload_comes_back_as_from_torch(tmp_path):
    fit(tmp_path, epochs=2, plugins=[])
    payload = torch.load(tmp_path / "last.ckpt", weights_only=False)
    payload["more"] = [datetime.timedelta(1, 2, 3), frozenset([Path("a")]), np.float32(2), b"x"]
    assert type(payload["lr_schedulers"][0]["milestones"]) is collections.Counter
    CheckpointIO().save_checkpoint(payload, tmp_path / "ours.ckpt")
    assert_same(CheckpointIO().load_checkpoint(tmp_path / "ours.ckpt"), payload)


def test_top_k_leaves_standard_files_with_checksums(finished):
    assert checkpoints(finished[1].parent) == ["epoch=4.ckpt", "epoch=5.ckpt", "last.ckpt"]
    assert libckpt.verify(finished[1])
    with safetensors.safe_open(finished[1], "pt") as file:
        assert torch.equal(file.get_tensor("state_dict.net.0.weight"), finished[0].net[0].weight)


def test_the_other_package_resumes_too(finished, tmp_path):
    fit(tmp_path, epochs=2, package=pytorch_lightning)
    assert libckpt.verify(tmp_path / "last.ckpt")
    assert_same(fit(tmp_path, package=pytorch_lightning).state_dict(), finished[0].state_dict())


def test_a_module_is_rebuilt_with_its_hyper_parameters(finished):
    model = load_from_checkpoint(Model, finished[1], extra=7)
    assert model.hparams == {"options": SETTINGS["options"], "extra": 7}
    assert_same(model.state_dict(), finished[0].state_dict())


def test_restore_takes_the_weights(finished):
    model = Model()
    libckpt.restore({"state_dict": model.state_dict()}, finished[1], only="state_dict")
    assert_same(model.state_dict(), finished[0].state_dict())


@pytest.mark.parametrize("where", ["meta", torch.device("meta"), {"cpu": "meta"}])
def test_map_location_places_tensors(finished, where):
    assert CheckpointIO().load_checkpoint(finished[1], where)["state_dict"]["net.0.bias"].is_meta


@pytest.mark.parametrize("where", [lambda storage, _: storage.clone(), lambda *_: None])
def test_map_location_may_be_a_function(finished, where):
    loaded = CheckpointIO().load_checkpoint(finished[1], where)
    assert_same(loaded["state_dict"], finished[0].state_dict())


def test_a_flipped_bit_is_an_error(finished, tmp_path):
    data = bytearray(finished[1].read_bytes())
    data[-1] ^= 1
    (tmp_path / "bad.ckpt").write_bytes(data)
    with pytest.raises(libckpt.Error, match="checksum"):
        CheckpointIO().load_checkpoint(tmp_path / "bad.ckpt")


def test_a_pickle_is_trusted_only_on_request(tmp_path):
    io, old = CheckpointIO(), tmp_path / "old.ckpt"
    torch.save({"w": torch.ones(2)}, old)
    assert_same(io.load_checkpoint(old), {"w": torch.ones(2)})
    torch.save(SETTINGS, old)
    for weights_only in (None, True):
        with pytest.raises(libckpt.Error, match="old.ckpt.*weights_only=False"):
            io.load_checkpoint(old, weights_only=weights_only)
    assert io.load_checkpoint(old, weights_only=False) == SETTINGS


def test_an_unstorable_hyper_parameter_fails_before_training():
    with pytest.raises(TypeError, match=r'\["options"\]\["act"\].*ReLU.*ignore='):
        CheckpointIO(Model(argparse.Namespace(act=torch.nn.ReLU())))


def test_a_failed_save_leaves_the_old_file(tmp_path):
    io, path = CheckpointIO(), tmp_path / "a.ckpt"
    io.save_checkpoint({"epoch": 1}, f"file://{path}")
    with pytest.raises(TypeError, match=r'checkpoint\["hook"\]'):
        io.save_checkpoint({"epoch": 2, "hook": print}, path)
    with pytest.raises(ValueError, match="storage_options"):
        io.save_checkpoint({"epoch": 2}, path, storage_options={})
    assert io.load_checkpoint(path) == {"epoch": 1}


def test_removing_a_link_spares_its_file(tmp_path):
    io, link = CheckpointIO(), tmp_path / "last.ckpt"
    io.save_checkpoint({"epoch": 1}, tmp_path / "a.ckpt")
    link.symlink_to("a.ckpt")
    assert io.load_checkpoint(link) == {"epoch": 1}
    io.remove_checkpoint(link)
    io.remove_checkpoint(link)
    assert os.listdir(tmp_path) == ["a.ckpt"]
    with pytest.raises(FileNotFoundError):
        io.load_checkpoint(link)


class Transposed(Model):
    def configure_optimizers(self):
        for each in self.parameters():
            each.data = each.data.t().contiguous().t()
        return torch.optim.AdamW(self.parameters(), 0.1, fused=True)


def test_a_fused_optimizer_resumes_in_its_parameters_layout(tmp_path):
    def train(folder, epochs):
        model = Transposed()
        keeper = pl.callbacks.ModelCheckpoint(folder, save_last=True)
        options = {"plugins": [CheckpointIO()], "callbacks": [keeper], **QUIET}
        trainer = pl.Trainer(accelerator="cpu", max_epochs=epochs, **options)
        data = torch.randn(16, 4, generator=torch.Generator().manual_seed(1))
        trainer.fit(model, torch.utils.data.DataLoader(data, batch_size=8), ckpt_path="last")
        return model.state_dict()

    train(tmp_path / "a", 1)
    assert_same(train(tmp_path / "a", 2), train(tmp_path / "b", 2))


if __name__ == "__main__":
    fit(sys.argv[1], callbacks=[DieInSave()])
