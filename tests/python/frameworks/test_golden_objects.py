"""The golden files of 1.1 that need a framework open in every later version."""

import contents_1_1 as contents
import jax
import libckpt
import pytest
import safetensors.torch
import torch
from golden_support import unpack
from libckpt import Run
from libckpt.lightning import CheckpointIO


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack("1.1", tmp_path))


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_a_model_of_shared_files_resumes_and_goes_on():
    model = contents.network(0)
    with Run("incremental", incremental=True, keep_last=1) as run:
        assert run.resume({"model": model}).step == 2
        run.save(3, {"model": model})
        assert_same(dict(run.latest().load("model")), contents.network(2).state_dict())


@pytest.mark.parametrize("backwards", [False, True])
def test_what_trains_resumes_by_name(backwards):
    live, saved = contents.training(0, backwards), contents.training(3)
    lists = contents.shadows(live["model"])
    Run("trainable").resume(live | {"model": libckpt.trainable(live["model"]), "lists": lists})
    assert_same(live["model"].state_dict(), saved["model"].state_dict())
    assert_same(lists, contents.shadows(saved["model"]))
    assert live["scheduler"].last_epoch == 3
    for each in live["model"][1].parameters():
        assert_same(live["optimizer"].state[each]["momentum_buffer"], each.detach() * 2)


def test_another_frozen_base_is_still_noticed():
    model = contents.network(0)
    model[0].weight.data += 1
    with pytest.raises(libckpt.Error, match="0.weight"):
        Run("trainable").resume({"model": libckpt.trainable(model)})


def test_the_objects_of_frameworks_resume():
    state = {"model": contents.weights(0), "things": contents.of_frameworks(0)}
    Run("framework-objects").resume(state)
    found = state["things"]
    assert (found["scaled"].codes.tolist(), found["scaled"].scale) == ([[1, 1], [1, 1]], 0.25)
    assert (repr(found["size"]), found["dtype"]) == ("torch.Size([1, 2])", torch.bfloat16)
    assert found["layer"].kernel.tolist() == contents.weights(1)["w"].tolist()
    assert found["layer"].width == 1
    assert found["key"] == jax.random.key(1)
    assert (found["config"].rate, found["config"].twin) == (1, 1)


def test_a_stored_plan_exports_what_save_pretrained_wrote():
    found = safetensors.torch.load_file(Run("planned").export("out", step=1) / "model.safetensors")
    assert_same(found, safetensors.torch.load_file("save_pretrained.safetensors"))


def test_a_checkpoint_of_lightning_loads():
    found = CheckpointIO().load_checkpoint("lightning.ckpt")
    expected = contents.network(1).state_dict(prefix="network.")
    assert_same(dict(found["state_dict"]), dict(expected))
    assert repr(found["own"]) == repr(contents.hyper_parameters())
