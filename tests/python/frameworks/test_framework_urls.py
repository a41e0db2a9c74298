"""The frameworks' files, models and ranks, by URL."""

import os
import shutil

import libckpt
import libckpt.torch
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from libckpt.dcp import StorageWriter
from pretrained_support import trained
from ranks import launch
from store_support import flip_in_store, upload
from test_dcp_ranks import Training, whole
from test_foreign_torch import network, old_model_folder
from test_restore_peft import adapted, assert_same

pytestmark = pytest.mark.filterwarnings("ignore")


def test_torchs_functions_take_a_url(url):
    saved, model = torch.nn.Linear(200, 200), torch.nn.Linear(200, 200)  # Locally it is mapped.
    libckpt.torch.save_model(saved, f"{url}/a.safetensors")
    libckpt.torch.load_model(model, f"{url}/a.safetensors")
    assert torch.equal(model.weight, saved.weight)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_is_read_by_url(url, tmp_path, zipped):
    (folder := tmp_path / "model").mkdir()
    saved, model = network(1), network(2)
    torch.save(saved.state_dict(), folder / "a.pt", _use_new_zipfile_serialization=zipped)
    libckpt.Run(tmp_path / "run").resume({"model": model}, fallback=f"{upload(folder, url)}/a.pt")
    torch.testing.assert_close(model.state_dict(), saved.state_dict(), rtol=0, atol=0)


def test_a_folder_of_pickled_shards_converts_with_its_config(url, tmp_path):
    old_model_folder(tmp_path / "old", sharded=True)
    libckpt.convert(tmp_path / "old", tmp_path / "local")
    libckpt.convert(upload(tmp_path / "old", url), tmp_path / "new")
    assert sorted(os.listdir(tmp_path / "new")) == sorted(os.listdir(tmp_path / "local"))
    assert not libckpt.diff(tmp_path / "new", tmp_path / "local")


def test_an_adapter_is_restored_with_its_config(url, tmp_path, caplog):
    saved = trained(adapted(name="policy"))
    saved.save_pretrained(tmp_path / "hub")
    hub, checkpoint = upload(tmp_path / "hub", f"{url}/hub"), f"{url}/run/checkpoint-1"
    with libckpt.Run(f"{url}/run") as run:
        export = run.save(1, {"model": saved}).export(f"{url}/export")
    for source in (hub, f"{hub}/policy/adapter_model.safetensors", export):
        libckpt.restore(model := adapted(), source)
        assert_same(model, saved)
    for source in (hub, export):
        with pytest.raises(ValueError, match="stored adapter has lora_alpha=8"):
            libckpt.restore(adapted(name="policy", lora_alpha=3), source)
    for source in (checkpoint, found := libckpt.Checkpoint(checkpoint)):
        caplog.clear()
        libckpt.restore(adapted(name="policy", lora_alpha=3), source)
        assert "stored adapter has lora_alpha=8" in caplog.text
    (config,) = [name for name in found.files if name.endswith("adapter_config.json")]
    flip_in_store(f"{found.path}/{config}")
    with pytest.raises(ValueError, match="adapter_config.json.*checksum"):
        libckpt.restore(adapted(name="policy"), checkpoint)


def save_and_load_with_dcp(root):
    os.environ["CKPT_CACHE"] = str(root / "cache")
    saved = Training(1, steps=1)
    for name, folder in [("beside", root / "out"), ("alone", None)]:
        url = f"file://{root}/{name}"
        with libckpt.Run(folder, remote=url) if folder else libckpt.Run(url) as run:
            dcp.save(saved.state(), storage_writer=StorageWriter(run, 1))
            run.save(2, {"model": saved.model}, wait=False)
        dist.barrier()
        if dist.get_rank() == 0:
            shutil.rmtree(folder or root / "cache")
        dist.barrier()
        for source in [(libckpt.Run(url), 1), (libckpt.Checkpoint(f"{url}/checkpoint-1"),)]:
            assert whole(Training(2).load(*source).state()) == whole(saved.state())
        with libckpt.Run(folder, remote=url) if folder else libckpt.Run(url) as run:
            assert run.resume({"model": (model := Training(3).model)}).step == 2
        assert whole(model.state_dict()) == whole(saved.model.state_dict())
    return True


def test_two_ranks_save_to_a_store_and_load_from_it(tmp_path):
    assert launch(2, save_and_load_with_dcp, tmp_path) == [True, True]


def relaunch_with_dcp_and_a_store(root):
    url = f"file://{root}/store"
    with libckpt.Run(root / "out") as run:
        for step in (1, 2):
            dcp.save(Training(step, steps=1).state(), storage_writer=StorageWriter(run, step))
    with libckpt.Run(root / "out", remote=url) as run:
        Training(3).load(run)
    dist.barrier()
    return [each.step for each in libckpt.Run(url).checkpoints()]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_finished_run_that_dcp_loads_uploads_its_backlog(tmp_path, ranks):
    assert launch(ranks, relaunch_with_dcp_and_a_store, tmp_path) == [[1, 2]] * ranks


def test_dcps_background_save_is_uploaded(url, tmp_path):
    with libckpt.Run(tmp_path / "out", remote=url) as run:
        state, writer = {"model": {"w": torch.ones(3)}}, StorageWriter(run, 1)
        dcp.async_save(state, storage_writer=writer, no_dist=True).result()
    assert libckpt.Run(url).latest().load("model")["w"].tolist() == [1, 1, 1]
