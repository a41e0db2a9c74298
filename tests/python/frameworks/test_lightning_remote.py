"""Lightning's CheckpointIO with its files in a store."""

import io
import os
import uuid

import pytest
import torch
from libckpt.lightning import CheckpointIO, load_from_checkpoint
from store_support import Unreliable, flip_in_store, names, write
from test_lightning_fallback import DATA, KEEPING, Model, fit, trainer

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield f"memory://{uuid.uuid4().hex}"
    assert not [name for name in os.listdir() if name != "local"]


def checkpoints(url):
    return [name for name in names(url) if name.endswith(".ckpt")]


def assert_same(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("keeping", ["default", "top 2", "only last"])
@pytest.mark.parametrize("damaged", [False, True])
def test_a_fit_goes_on_from_the_last_checkpoint_even_if_it_is_damaged(url, keeping, damaged):
    whole = fit("local", 5, **KEEPING[keeping])
    fit(url, 3, **KEEPING[keeping])
    if damaged:
        flip_in_store(f"{url}/last.ckpt")
    model = fit(url, 5, seed=1, **KEEPING[keeping])
    assert model.resumed_at == 3
    assert_same(model, whole)
    assert_same(load_from_checkpoint(Model, f"{url}/last.ckpt"), whole)
    assert checkpoints(url) == sorted(each for each in os.listdir("local") if each[-5:] == ".ckpt")
    assert ("last.ckpt.damaged" in names(url)) == damaged


def test_a_file_url_that_lightning_misreads_is_warned_of(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    fit(f"file://{tmp_path}/shared", 2)
    assert caplog.text.count("takes a file:// URL for a relative path") == 1
    assert os.listdir() == ["file:"]


def test_the_default_root_dir_may_be_a_url(url):
    fit(None, 2, more={"default_root_dir": url})
    assert fit(None, 3, more={"default_root_dir": url}).resumed_at == 2
    assert checkpoints(f"{url}/checkpoints") == ["last.ckpt", "step=3.ckpt"]


def test_the_newest_of_several_last_checkpoints_is_chosen(url):
    fit(url, 3)
    fit(url, 1, resume=None)
    assert "last-v1.ckpt" in names(url) and fit(url, 2).resumed_at == 1


def test_the_file_that_was_resumed_is_not_deleted(url):
    fit(f"{url}/a", 2)
    fit(f"{url}/b", 3, resume=f"{url}/a/last.ckpt")
    assert checkpoints(f"{url}/a") == ["last.ckpt", "step=2.ckpt"]
    fit(f"{url}/a", 3, resume=f"{url}/a/step=2.ckpt")
    assert {"step=2.ckpt", "step=3.ckpt"} < set(checkpoints(f"{url}/a"))


def test_another_fits_file_is_no_substitute(url):
    fit(url, 2, save_last=False)
    fit(url, 1, resume=None, plugin=[CheckpointIO(keep_previous=False)], **KEEPING["only last"])
    flip_in_store(f"{url}/last.ckpt")
    with pytest.raises(ValueError, match="no sound checkpoint beside it"):
        fit(url, 3)


@pytest.mark.parametrize("failing", ["list", "get"])
def test_a_store_that_fails_is_no_fresh_start(unreliable, failing):
    def refuse(verb, path):
        if verb == failing:
            raise PermissionError("revoked")

    fit(unreliable, 1)
    made, Unreliable.hook = trainer(unreliable, 2), refuse
    with pytest.raises(PermissionError, match="revoked"):
        made.fit(Model(), DATA, ckpt_path="last")
    assert made.global_step == 0


def test_a_pickle_is_loaded_and_removed(url):
    torch.save({"epoch": 1}, buffer := io.BytesIO())
    write(f"{url}/old.ckpt", buffer.getvalue())
    assert CheckpointIO().load_checkpoint(f"{url}/old.ckpt") == {"epoch": 1}
    for _ in range(2):
        CheckpointIO().remove_checkpoint(f"{url}/old.ckpt")
    with pytest.raises(FileNotFoundError):
        CheckpointIO().load_checkpoint(f"{url}/old.ckpt")
