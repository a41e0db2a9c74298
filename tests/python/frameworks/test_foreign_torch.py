"""Files that torch, Lightning and transformers wrote, as sources of a restore or a conversion."""

import argparse
import json
import pathlib
import shutil
import zipfile

import libckpt
import lightning
import numpy as np
import pytest
import torch
import transformers
from foreign_support import Touch, converted, refused
from libckpt.lightning import CheckpointIO
from libckpt.torch import load_file

both_formats = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


def network(seed):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3))


def assert_restores(saved, source, **rules):
    fresh = network(99)
    libckpt.restore(fresh, source, **rules)
    torch.testing.assert_close(fresh.state_dict(), saved.state_dict(), rtol=0, atol=0)


@both_formats
@pytest.mark.parametrize("name", ["model.pt", "no-suffix", "misnamed.safetensors"])
def test_a_state_dict_is_recognised_by_its_bytes(tmp_path, zipped, name):
    saved = network(0)
    torch.save(saved.state_dict(), tmp_path / name, _use_new_zipfile_serialization=zipped)
    assert_restores(saved, tmp_path / name)


@both_formats
def test_views_ties_and_narrow_dtypes_keep_their_values(tmp_path, zipped):
    base = torch.arange(24.0).reshape(4, 6)
    saved = {"a": base, "tied": base, "t": base.T, "part": base[1:, ::2], "bf": base.bfloat16()}
    saved |= {"none": torch.empty(0, 2), "parameter": torch.nn.Parameter(torch.tensor(2.0))}
    torch.save(saved, tmp_path / "m.pth", _use_new_zipfile_serialization=zipped)
    libckpt.convert(tmp_path / "m.pth", tmp_path / "m.safetensors")
    torch.testing.assert_close(load_file(tmp_path / "m.safetensors"), saved, rtol=0, atol=0)


def test_an_archive_that_was_compressed_afterwards_is_read(tmp_path):
    saved = network(0)
    torch.save(saved.state_dict(), tmp_path / "m.pt")
    with (
        zipfile.ZipFile(tmp_path / "m.pt") as plain,
        zipfile.ZipFile(tmp_path / "small.pt", "w", zipfile.ZIP_DEFLATED) as small,
    ):
        for name in plain.namelist():
            small.writestr(name, plain.read(name))
    assert_restores(saved, tmp_path / "small.pt")


@pytest.mark.parametrize("key", ["state_dict", "model_state_dict", "model"])
def test_a_wrapper_gives_its_weights_and_item_picks_another_entry(tmp_path, key):
    model, ema, path = network(0), network(1), tmp_path / "m.pt"
    torch.save({"epoch": 3, "ema": ema.state_dict(), key: model.state_dict()}, path)
    assert_restores(model, path)
    assert_restores(ema, path, item="ema")
    refused(path, "mismatch", f'no entry "emma" .found: epoch, ema, {key}', item="emma")


def test_nested_tensors_get_dotted_names_and_the_rest_is_warned_of(tmp_path, caplog):
    torch.save({"a": {"b": torch.ones(1), 0: [torch.ones(2)]}, "epoch": 3}, tmp_path / "m.pt")
    assert converted(tmp_path / "m.pt").keys() == {"a.b", "a.0.0"}
    assert "not a tensor of numbers: epoch" in caplog.text


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ({"a.b": torch.ones(1), "a": {"b": torch.ones(1)}}, 'two tensors named "a.b"'),
        ({"epoch": 1}, "no tensors"),
        ({"s": torch.eye(2).to_sparse()}, '"s": .*to_dense'),
        ({"q": torch.ones(1, dtype=torch.complex128)}, '"q": .*no dtype for torch.complex128'),
        ({"m": torch.ones(1, device="meta")}, '"m": .*no values'),
        ({"model": {"depth": 2}, "net": {"w": torch.ones(1)}}, "no tensors .found: model, net"),
        ({"model": network(0), "adam": [torch.ones(1)]}, "that entry is a whole torch.nn"),
        (network(0), "torch.nn.modules.container.Sequential.* could run code"),
    ],
)
def test_what_is_no_set_of_named_tensors_is_refused(tmp_path, saved, message):
    torch.save(saved, tmp_path / "m.pt")
    refused(tmp_path / "m.pt", "wrong_format", message)


@both_formats
def test_a_pickle_that_would_run_code_is_read_unrun(tmp_path, zipped):
    marker, path = tmp_path / "marker", tmp_path / "m.pt"
    saved = {"state_dict": network(0).state_dict(), "extra": Touch(marker)}
    torch.save(saved, path, _use_new_zipfile_serialization=zipped)
    assert_restores(network(0), path)
    assert not marker.exists()
    torch.load(path, weights_only=False)
    assert marker.exists()


def test_the_plug_in_refuses_a_torch_whose_safe_mode_is_not_safe(tmp_path, monkeypatch):
    torch.save(network(0).state_dict(), tmp_path / "m.pt")
    monkeypatch.setattr(torch, "__version__", "2.9.1+cpu")
    with pytest.raises(ImportError, match="needs torch, 2.10 or later"):
        CheckpointIO().load_checkpoint(tmp_path / "m.pt")


@both_formats
def test_a_truncated_file_is_damaged_and_no_fallback_passes_over_it(tmp_path, zipped):
    path = tmp_path / "m.pt"
    torch.save(network(0).state_dict(), path, _use_new_zipfile_serialization=zipped)
    path.write_bytes(path.read_bytes()[:-30])
    with libckpt.Run(tmp_path / "run") as run, pytest.raises(libckpt.Error, match="m.pt") as caught:
        run.resume({"model": network(1)}, fallback=[path])
    assert caught.value.status == "damaged"


class Regression(lightning.LightningModule):
    def __init__(self, rate, data, args, scale):
        super().__init__()
        self.save_hyperparameters()
        self.net = network(0)

    def training_step(self, batch):
        loss = self.net(batch).square().mean()
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), self.hparams.rate)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1)]


def test_a_lightning_checkpoint_is_read_despite_its_hyper_parameters(tmp_path):
    model = Regression(0.1, pathlib.Path("data"), argparse.Namespace(depth=2), np.float64(0.5))
    keeper = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, monitor="loss", save_last=True)
    stopper = lightning.pytorch.callbacks.EarlyStopping("loss")
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=1, logger=False, callbacks=[keeper, stopper]
    )
    trainer.fit(model, torch.utils.data.DataLoader(torch.randn(8, 4), batch_size=4))

    fresh = network(1)
    with libckpt.Run(tmp_path / "run") as run:
        found = run.resume({"model": fresh}, fallback=[tmp_path / "last.ckpt"], rename={"net.": ""})
    assert not found.resumed
    torch.testing.assert_close(fresh.state_dict(), model.net.state_dict(), rtol=0, atol=0)
    assert "0.state.0.exp_avg" in converted(tmp_path / "last.ckpt", item="optimizer_states")


def old_model_folder(folder, sharded):
    """The layout of transformers 4, which later versions read and no longer write."""
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=2)
    model = transformers.GPT2LMHeadModel(config).eval()
    config.save_pretrained(folder)
    (folder / "tokenizer_config.json").write_text("{}")
    state = model.state_dict()
    shards = [f"pytorch_model-0000{n}-of-00002.bin" for n in (1, 2)]
    files = shards if sharded else ["pytorch_model.bin"]
    places = {name: files[index % len(files)] for index, name in enumerate(state)}
    for file in files:
        torch.save({name: state[name] for name in state if places[name] == file}, folder / file)
    if sharded:
        index = {"metadata": {}, "weight_map": places}
        (folder / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    return model


@pytest.mark.parametrize("sharded", [False, True])
def test_a_converted_folder_loads_with_from_pretrained(tmp_path, sharded):
    model = old_model_folder(tmp_path / "old", sharded)
    libckpt.convert(tmp_path / "old", tmp_path / "new")
    assert (tmp_path / "new/tokenizer_config.json").exists()
    assert not list((tmp_path / "new").glob("pytorch_model*"))
    for folder in ("old", "new"):
        loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / folder)
        torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_safetensors_weights_win_over_a_pickle_beside_them(tmp_path):
    saved = network(0)
    libckpt.torch.save_file(saved.state_dict(), tmp_path / "model.safetensors")
    torch.save(network(1).state_dict(), tmp_path / "pytorch_model.bin")
    assert_restores(saved, tmp_path)


@pytest.mark.parametrize("name", ["../outside.bin", "{}/outside.bin", "absent.bin"])
def test_a_shard_must_be_a_file_in_the_folder_of_its_index(tmp_path, name):
    old_model_folder(tmp_path / "old", sharded=True)
    shard, index = "pytorch_model-00002-of-00002.bin", tmp_path / "old/pytorch_model.bin.index.json"
    shutil.move(tmp_path / "old" / shard, tmp_path / "outside.bin")
    index.write_text(index.read_text().replace(shard, name.format(tmp_path)))
    refused(tmp_path / "old", "damaged", "outside the index's folder|a shard is missing")


def test_a_shard_must_hold_what_its_index_lists(tmp_path):
    old_model_folder(tmp_path / "old", sharded=True)
    shutil.copy(*sorted((tmp_path / "old").glob("*.bin")))
    refused(tmp_path / "old", "damaged", "is in both")
