"""Compressed files and runs."""

import libckpt
import numpy as np
import pytest
from libckpt.numpy import load, load_file, save_file

WEIGHTS = {"w": np.random.default_rng(0).normal(size=(300, 300)).astype(np.float32)}


def test_a_compressed_file_is_smaller_and_opens_as_any_other(tmp_path):
    plain, packed = tmp_path / "a.safetensors", tmp_path / "a.ckptz"
    save_file(WEIGHTS, plain)
    save_file(WEIGHTS, packed)
    assert packed.stat().st_size < 0.9 * plain.stat().st_size
    assert libckpt.verify(packed) and not libckpt.diff(plain, packed)
    np.testing.assert_equal(load_file(packed), WEIGHTS)
    np.testing.assert_equal(load(packed.read_bytes()), WEIGHTS)
    with libckpt.safe_open(packed, "np") as file:
        np.testing.assert_equal(file.get_slice("w")[7:9], WEIGHTS["w"][7:9])
    libckpt.convert(packed, tmp_path / "b.safetensors")
    assert (tmp_path / "b.safetensors").read_bytes() == plain.read_bytes()


@pytest.mark.parametrize("wait", [True, False])
def test_a_compressed_run_resumes_and_exports_plain_files(tmp_path, wait):
    run = libckpt.Run(tmp_path / "out", compress=True)
    run.save(1, {"model": WEIGHTS}, wait=wait)
    state = {"model": {"w": np.zeros_like(WEIGHTS["w"])}}
    assert (run.resume(state).path / "model.ckptz").is_file()
    np.testing.assert_equal(state["model"], WEIGHTS)
    assert (run.export(tmp_path / "release", "latest") / "model.safetensors").is_file()
