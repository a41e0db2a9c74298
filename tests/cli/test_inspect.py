"""ckpt inspect."""

from libckpt.numpy import save_file
from support import ckpt, floats, report, row, weights


def names(entries):
    return [entry["name"] for entry in entries]


def test_file_shows_tensors_totals_and_metadata(file):
    save_file({"wte.weight": floats(1, 100, 30), "seed": floats(1)}, file, {"by": "a test"})
    text = ckpt("inspect", file).stdout
    assert row(text, "wte.weight") == ["wte.weight", "F32", "[100,", "30]", "12.0", "kB"]
    assert row(text, "by") == ["by", "a", "test"]
    assert text.endswith("2 tensors, 3,001 parameters, 12.0 kB, with checksums\n")
    assert report("inspect", file) == {
        "kind": "model",
        "path": str(file),
        "tensor_count": 2,
        "parameters": 3001,
        "bytes": 12004,
        "checksummed": True,
        "metadata": {"by": "a test"},
        "tensors": [
            {"name": "seed", "dtype": "F32", "shape": [], "parameters": 1, "bytes": 4},
            {
                "name": "wte.weight",
                "dtype": "F32",
                "shape": [100, 30],
                "parameters": 3000,
                "bytes": 12000,
            },
        ],
        "prefixes": [{"name": "wte", "tensor_count": 1, "parameters": 3000, "bytes": 12000}],
    }


def test_tensors_are_in_natural_order(file):
    ordered = ["h.2.a", "h.2.b", "h.02.a", "h.10.a", "h." + "9" * 30, "h.x"]
    save_file({name: floats(0, 1) for name in reversed(ordered)}, file)
    assert names(report("inspect", file)["tensors"]) == ordered


def test_parameters_are_counted_down_to_each_layer(file):
    sizes = {"m.h.0.mlp.w": 1, "m.h.0.mlp.b": 2, "m.h.1.mlp.w": 4, "m.head.out.w": 8, "top": 16}
    save_file({name: floats(0, size) for name, size in sizes.items()}, file)
    counts = [(p["name"], p["parameters"]) for p in report("inspect", file)["prefixes"]]
    assert counts == [("m", 15), ("m.h", 7), ("m.h.0", 3), ("m.h.1", 4), ("m.head.out", 8)]


def test_long_metadata_is_cut_only_for_people(file):
    save_file({}, file, {"notes": "é" * 5000})
    assert len(ckpt("inspect", file).stdout) < 300
    assert report("inspect", file)["metadata"] == {"notes": "é" * 5000}


def test_shards_open_by_folder_or_index(file):
    save_file(weights(1), file, max_shard_size=1024)
    assert len(list(file.parent.glob("model-*.safetensors"))) == 2
    for path in (file.parent, file.parent / "model.safetensors.index.json"):
        assert names(report("inspect", path)["tensors"]) == list(weights(1))


def test_folder_of_symlinks_opens_as_in_the_hub_cache(tmp_path):
    save_file(weights(1), tmp_path / "blob")
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/model.safetensors").symlink_to("../blob")
    assert report("inspect", tmp_path / "snapshot")["parameters"] == 512


def test_checkpoint_shows_items_files_and_metrics(run):
    found = report("inspect", run / "checkpoint-200")
    assert (found["kind"], found["step"], found["metrics"]) == ("checkpoint", 200, {"loss": 0.3})
    assert found["files"] == [{"name": "config.json", "role": "weights"}]
    items = [(item["name"], item["role"], item["parameters"]) for item in found["items"]]
    assert items == [("model", "weights", 512), ("optimizer", "training", 64)]

    text = ckpt("inspect", run / "checkpoint-200").stdout
    for part in ("loss=0.3", "config.json (weights)", "optimizer (training)", "moment"):
        assert part in text


def test_damaged_checkpoint_shows_what_is_known_and_fails(run):
    (run / "checkpoint-200/optimizer.safetensors").unlink()
    found = report("inspect", run / "checkpoint-200", status=1)
    assert (found["step"], found["error"]["status"]) == (200, "damaged")
    assert "optimizer.safetensors" in found["error"]["message"]


def test_run_points_to_ls(run):
    assert f"ckpt ls {run}" in ckpt("inspect", run, status=1).stderr
