"""Checkpoints that TensorFlow wrote, as sources of a restore or a conversion."""

import shutil

import libckpt
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from foreign_support import converted, refused

EMBEDDINGS = np.arange(12, dtype=np.float32).reshape(4, 3)


def save_by_name(folder, step):
    with tf.Graph().as_default(), tf.compat.v1.Session() as graph:
        halves = tf.compat.v1.fixed_size_partitioner(2)
        initial = tf.compat.v1.constant_initializer(step)
        tf.compat.v1.get_variable("decoder/w", [4, 2], initializer=initial, partitioner=halves)
        tf.compat.v1.get_variable("encoder/w_embs", initializer=EMBEDDINGS + step)
        tf.compat.v1.train.create_global_step()
        graph.run(tf.compat.v1.global_variables_initializer())
        tf.compat.v1.train.Saver().save(graph, str(folder / "model.ckpt"), global_step=step)


def save_by_object(folder):
    model = tf.Module()
    model.kernel = tf.Variable(EMBEDDINGS)
    model.scale = tf.Variable(tf.constant([1.5], tf.bfloat16))
    return tf.train.Checkpoint(model=model, note=tf.Variable("text")).save(str(folder / "ckpt"))


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("model.ckpt-1", 1),
        ("model.ckpt-1.index", 1),
        ("model.ckpt-1.data-00000-of-00001", 1),
        ("", 2),
    ],
)
def test_a_saver_is_read_by_prefix_file_or_folder(tmp_path, name, step):
    save_by_name(tmp_path, 1)
    save_by_name(tmp_path, 2)
    expected = {"decoder/w": np.full((4, 2), step), "encoder/w_embs": EMBEDDINGS + step}
    np.testing.assert_equal(converted(tmp_path / name), expected | {"global_step": 0})


def test_a_prefix_is_a_fallback_though_no_file_has_its_name(tmp_path):
    save_by_name(tmp_path, 1)
    model = {"encoder/w_embs": np.zeros_like(EMBEDDINGS)}
    sources = [tmp_path / "model.ckpt-9", tmp_path / "model.ckpt-1"]
    with libckpt.Run(tmp_path / "run") as run:
        run.resume({"model": model}, fallback=sources, only="encoder")
    np.testing.assert_equal(model["encoder/w_embs"], EMBEDDINGS + 1)


def test_a_copied_folder_is_read_and_not_the_original_that_it_names(tmp_path):
    save_by_name(tmp_path / "original", 1)
    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    shutil.rmtree(tmp_path / "original")
    np.testing.assert_equal(converted(tmp_path / "copy")["encoder/w_embs"], EMBEDDINGS + 1)


def test_objects_lose_their_suffix_and_strings_are_left_out(tmp_path, caplog):
    found = converted(save_by_object(tmp_path))
    expected = {"model/kernel": EMBEDDINGS, "model/scale": [1.5], "save_counter": 1}
    np.testing.assert_equal(found, expected)
    assert found["model/scale"].dtype == ml_dtypes.bfloat16
    assert "not a tensor of numbers: note\n" in caplog.text


def test_item_picks_one_object(tmp_path):
    assert converted(save_by_object(tmp_path), item="model").keys() == {"kernel", "scale"}


@pytest.mark.parametrize("lost", [False, True], ids=["changed", "lost"])
def test_bad_data_is_damage(tmp_path, lost):
    save_by_name(tmp_path, 1)
    [data] = tmp_path.glob("*.data-*")
    data.write_bytes(bytes(data.stat().st_size))
    if lost:
        data.unlink()
    refused(tmp_path, "damaged", "cannot be read")


def test_a_saved_model_gives_its_variables(tmp_path):
    model = tf.Module()
    model.kernel = tf.Variable(EMBEDDINGS)
    tf.saved_model.save(model, str(tmp_path))
    np.testing.assert_equal(converted(tmp_path), {"kernel": EMBEDDINGS})


def test_a_checkpoint_is_read_by_the_url_of_its_folder_or_prefix(tmp_path):
    (folder := tmp_path / "größe").mkdir()
    for step in (1, 10):
        save_by_name(folder, step)
    for name in ("", "/model.ckpt-1"):
        assert not libckpt.diff(f"file://{folder}{name}", f"{folder}{name}")
