"""What goes with a model into an export, a conversion or an average, and what is named instead."""

import json
import logging

import libckpt
import numpy as np
import pytest
import safetensors.numpy
from libckpt.numpy import load_file, save_file
from support import ckpt, flip_last_bit, floats, make_trainer_run, report

CONFIG = '{"dtype": "float32"}'
UNET = "unet/diffusion_pytorch_model.safetensors"
ADAPTER = "adapter_model.safetensors"


def make(folder, names, value=1.0):
    """Tensor files come from the safetensors package, and so have no checksums."""
    for name in names.split():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".safetensors"):
            safetensors.numpy.save_file({"a": floats(value, 8, 8), "b": floats(value, 8, 8)}, path)
        else:
            path.write_text(CONFIG)
    return folder


def files(folder):
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {str(path) for path in found} - {".ckpt-export.json"}


def left_out(result):
    (line,) = [line for line in result.stderr.splitlines() if "left out of" in line]
    return set(line.rpartition(": ")[2].split(", "))


def assert_all(path, value, dtype=np.float32):
    np.testing.assert_array_equal(load_file(path)["a"], np.full((8, 8), value, dtype), strict=True)


def stage(run, step, names, value=1.0, state=None):
    with libckpt.Run(run) as opened, opened.stage(step, state or {}) as folder:
        make(folder, names, value)
    return run / f"checkpoint-{step}"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


MODULES = "model.safetensors config.json modules.json 1_Pooling/config.json"
MODULES += " 2_Dense/config.json 2_Dense/model.safetensors"
PIPELINE = f"model_index.json scheduler/scheduler_config.json unet/config.json {UNET}"
PIPELINE += " text_encoder/model.safetensors"


@pytest.mark.parametrize(
    "names",
    [
        MODULES,
        PIPELINE,
        f"{ADAPTER} adapter_config.json policy/{ADAPTER} policy/adapter_config.json",
        f"policy/{ADAPTER} policy/adapter_config.json",
        "diffusion_pytorch_model.safetensors config.json",
        f"diffusion_pytorch_model.safetensors config.json {ADAPTER}",
        "model.fp16.safetensors config.json",
        "open_clip_model.safetensors open_clip_config.json",
        f"model.safetensors {ADAPTER} value_head.safetensors",
    ],
)
def test_every_part_keeps_its_name_and_is_cast_and_averaged(names, source, out, tmp_path):
    make(source, names, 1)
    make(tmp_path / "other", names, 4)
    tensor_files = [name for name in names.split() if name.endswith(".safetensors")]
    for arguments, value, dtype in [
        (("convert", source, out), 1, np.float32),
        (("average", source, tmp_path / "other", "--weights", "1,2", "-o", out), 3, np.float32),
        (("average", source, out, "-o", out), 2, np.float32),
        (("convert", out, out, "--dtype", "f16"), 2, np.float16),
    ]:
        assert ckpt(*arguments).stderr == ""
        assert files(out) == set(names.split())
        for name in tensor_files:
            assert_all(out / name, value, dtype)
    for config in out.rglob("config.json"):
        assert json.loads(config.read_text()) == {"dtype": "float16"}
    ckpt("verify", out)
    flip_last_bit(out / tensor_files[-1])
    assert "checksum" in ckpt("convert", out, tmp_path / "again", status=1).stderr
    assert "checksum" in ckpt("verify", out, status=1).stderr
    (out / tensor_files[-1]).unlink()
    assert "missing" in ckpt("verify", out, status=1).stderr


def test_what_is_not_the_model_is_named_once_unless_it_is_training_state(source, out):
    named = "model.fp16.safetensors consolidated.safetensors tf_model.h5 2_Dense/pytorch_model.bin"
    named += " pytorch_model-00001-of-00002.bin model-00001-of-00003.safetensors"
    named += " model_optimized.onnx"
    folders = "onnx/model.onnx onnx/config.json runs/a/events.out.tfevents.1 wandb/debug.log"
    folders += " checkpoint-5/model.safetensors checkpoint-5/config.json"
    silent = "optimizer.safetensors scheduler.pt rng_state.pth .git/objects/a global_step5/b.pt"
    make(source, f"{MODULES} {named} {folders} {silent} pytorch_model-00002-of-00002.bin")
    result = ckpt("convert", source, out)
    assert files(out) == set(MODULES.split())
    assert left_out(result) == {*named.split(), "onnx/", "runs/", "wandb/", "checkpoint-5/"}


def test_excluded_files_are_not_warned_of(source, out):
    make(source, f"{MODULES} onnx/model.onnx")
    assert ckpt("convert", source, out, "--exclude", "onnx", "--exclude", "2_Dense").stderr == ""
    assert not (out / "2_Dense").exists()


def test_symlinks_are_followed_unless_they_loop(source, out, tmp_path):
    make(source, "model.safetensors sub/notes.txt")
    (source / "vae").symlink_to(make(tmp_path / "shared", "diffusion_pytorch_model.safetensors"))
    loops = {"sub/top": "..", "around": "..", "root": "/", "here": ".", "knot": "knot"}
    for name, target in loops.items():
        (source / name).symlink_to(target)
    result = ckpt("convert", source, out)
    vae = "vae/diffusion_pytorch_model.safetensors"
    assert files(out) == {"model.safetensors", "sub/notes.txt", vae}
    assert left_out(result) == {"sub/top/", "around/", "root/", "here/", "knot"}


def test_a_destination_inside_its_source_is_not_copied_into_itself(source):
    make(source, MODULES)
    for _ in range(2):
        assert ckpt("convert", source, source / "small/a").stderr == ""
    assert left_out(ckpt("convert", source, source / "b")) == {"small/a/"}
    assert files(source / "small/a") == files(source / "b") == set(MODULES.split())


def test_a_cut_off_part_fails_the_conversion(source, out):
    make(source, MODULES)
    (source / "2_Dense/model.safetensors").write_bytes(b"x")
    assert "2_Dense/model.safetensors" in ckpt("convert", source, out, status=1).stderr
    assert not out.exists()


def test_a_pickled_part_is_copied_but_never_passes_for_cast_or_averaged(source, out, tmp_path):
    part = "2_Dense/pytorch_model.bin"
    make(source, f"model.safetensors {part}")
    other = make(tmp_path / "other", f"model.safetensors {part}")
    assert f"{part} is copied as it is" in ckpt("convert", source, out, "--dtype", "f16").stderr
    ckpt("average", source, other, "-o", out)
    assert part in files(out)
    (other / part).write_text(CONFIG.upper())
    assert part in ckpt("average", source, other, "-o", out, status=1).stderr


def test_a_part_that_one_source_lacks_is_not_averaged(source, out, tmp_path):
    make(source, f"{ADAPTER} policy/{ADAPTER}")
    other = make(tmp_path / "other", ADAPTER)
    for sources in ((source, other), (other, source)):
        assert f"policy/{ADAPTER}" in ckpt("average", *sources, "-o", out, status=1).stderr
    ckpt("average", other, source, "-o", out, "--exclude", "policy")
    assert files(out) == {ADAPTER}


@pytest.mark.parametrize(
    ("theirs", "key"),
    [
        ('{"lora_alpha": 64}', "lora_alpha"),
        ('{"id2label": {"0": "b", "1": "a"}}', "id2label"),
        ('{"id2label": {"1": "b", "0": "a"}, "lora_alpha": 8.0, "use_rslora": false}', None),
        ("not JSON", None),
    ],
)
def test_configs_that_give_the_weights_other_meanings_are_named(source, out, tmp_path, theirs, key):
    config = "policy/adapter_config.json"
    other = make(tmp_path / "other", f"{ADAPTER} policy/{ADAPTER}")
    (other / config).write_text(theirs)
    make(source, f"{ADAPTER} policy/{ADAPTER}")
    (source / config).write_text('{"lora_alpha": 8, "id2label": {"0": "a", "1": "b"}}')
    warnings = ckpt("average", other, source, "-o", out).stderr
    assert f'differ in the "{key}" of their {config}' in warnings if key else not warnings


def test_only_what_can_be_loaded_from_shards_is_sharded(source, out):
    make(source, f"model.fp16.safetensors 2_Dense/model.safetensors policy/{ADAPTER}")
    result = ckpt("convert", source, out, "--max-shard-size", "300")
    assert f"policy/{ADAPTER} is over the shard size" in result.stderr
    shards = {f"model.fp16-0000{number}-of-00002.safetensors" for number in (1, 2)}
    whole = {"2_Dense/model.safetensors", f"policy/{ADAPTER}"}
    assert files(out) == shards | whole | {"model.safetensors.index.fp16.json"}
    ckpt("convert", out, out)
    assert files(out) == whole | {"model.fp16.safetensors"}


def test_the_parts_of_a_pipeline_are_sharded_and_joined(source, out):
    make(source, f"{PIPELINE} unet/diffusion_pytorch_model.fp16.safetensors")
    result = ckpt("convert", source, out, "--max-shard-size", "300")
    assert left_out(result) == {"unet/diffusion_pytorch_model.fp16.safetensors"}
    assert f"{UNET}.index.json" in files(out)
    assert_all(out / "unet", 1)
    ckpt("convert", out, out)
    assert files(out) == set(PIPELINE.split())


def test_a_pipeline_is_not_one_file_and_takes_no_rules(source, out, tmp_path):
    make(source, PIPELINE)
    for arguments in ((tmp_path / "one.safetensors",), (out, "--skip", "a")):
        assert "no one model" in ckpt("convert", source, *arguments, status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_a_single_file_names_the_weights_that_it_does_not_get(source, tmp_path):
    make(source, MODULES)
    result = ckpt("convert", source, tmp_path / "one.safetensors")
    assert left_out(result) == {"2_Dense/model.safetensors"}


@pytest.mark.parametrize("top", [f"{ADAPTER} adapter_config.json", ""])
def test_trainers_adapters_are_exported_and_averaged_from_any_subfolder(top, tmp_path, out):
    run = make_trainer_run(tmp_path / "run", {1: 0.1, 3: 0.2})
    names = f"{top} policy/{ADAPTER} policy/adapter_config.json"
    for step in (1, 3):
        for unwanted in ("model.safetensors", "config.json"):
            (run / f"checkpoint-{step}" / unwanted).unlink()
        make(run / f"checkpoint-{step}", names, step)
    assert ckpt("export", run, out, "--step", "1", "--dtype", "f16").stderr == ""
    assert files(out) == {*names.split(), "tokenizer.json"}
    assert_all(out / "policy", 1, np.float16)
    ckpt("average", run, "--last", "2", "-o", out)
    assert_all(out / "policy", 2)


def test_a_librarys_file_is_the_default_item_if_alone_and_else_goes_along(tmp_path, out):
    run, optimizer = tmp_path / "run", {"optimizer": {"m": floats(0, 2)}}
    ckpt("convert", stage(run, 1, f"{ADAPTER} adapter_config.json", 1, optimizer), out)
    assert files(out) == {ADAPTER, "adapter_config.json"}
    for step in (2, 4):
        stage(run, step, f"model_a.safetensors {ADAPTER} ema.safetensors", step, optimizer)
    assert ckpt("export", run, out, "--step", "2").stderr == ""
    assert files(out) == {"model.safetensors", ADAPTER}
    ckpt("average", run, "--last", "2", "-o", out)
    assert_all(out / ADAPTER, 3)
    ckpt("export", run, out, "--step", "2", "--item", "ema")
    assert files(out) == {"model.safetensors"}


def test_attached_weights_are_a_model_without_an_item(tmp_path, out):
    run, optimizer = tmp_path / "run", {"optimizer": {"m": floats(0, 2)}}
    stage(run, 1, "model.gguf config.json", state=optimizer)
    assert ckpt("export", run, out, "--step", "1").stderr == ""
    assert files(out) == {"model.gguf", "config.json"}
    refusal = ckpt("export", run, out, "--step", "1", "--dtype", "f16", status=1)
    assert "can only be copied" in refusal.stderr

    folder = stage(run, 2, f"policy/{ADAPTER} policy/adapter_config.json", 2)
    ckpt("export", run, out, "--step", "2", "--dtype", "f16")
    assert_all(out / "policy", 2, np.float16)
    flip_last_bit(folder / "policy" / ADAPTER)
    assert "checksum" in ckpt("export", run, out, "--step", "2", status=1).stderr


def test_an_item_without_a_role_does_not_give_way_to_its_config(tmp_path, out):
    run, net = tmp_path / "run", {"net": {"w": floats(0, 2)}}
    stage(run, 1, "config.json vocabulary.dat", state=net)
    assert "name the item" in ckpt("export", run, out, "--step", "1", status=1).stderr
    stage(run, 2, "model.gguf", state=net)
    assert left_out(ckpt("export", run, out, "--step", "2")) == {"net.safetensors"}


def test_the_kept_export_gets_a_lost_part_back(tmp_path, out):
    with libckpt.Run(tmp_path / "run", metric="loss", mode="min", export_best=out) as run:
        for step in (1, 2):
            with run.stage(step, {}, metrics={"loss": step}) as folder:
                make(folder, f"policy/{ADAPTER} policy/adapter_config.json", step)
            assert_all(out / "policy", 1)
            (out / "policy" / ADAPTER).unlink()


def test_a_sweep_exports_and_checks_the_parts_of_its_winner(tmp_path, out):
    for trial in (1, 2):
        run = make_trainer_run(tmp_path / f"sweep/run-{trial}", {1: trial})
        make(run / "checkpoint-1", "2_Dense/model.safetensors", trial)
    command = ("sweep", tmp_path / "sweep", "--metric", "eval_loss", "--mode", "min", "--final")
    for _ in range(2):
        ckpt(*command, "--export", out)
        assert_all(out / "2_Dense", 1)
        flip_last_bit(out / "2_Dense/model.safetensors")


def test_the_owners_file_does_not_shadow_the_shards_of_a_part(source, out):
    make(source, PIPELINE)
    for value in (1, 9):
        result = ckpt("convert", source, out, "--max-shard-size", "300")
        assert_all(out / "unet", 1)
        make(out, UNET, value)
    assert f"{UNET}.edited" in result.stderr


def test_names_that_dedupe_chose_to_store_do_not_reach_a_loader(source, out):
    tied = floats(1, 4)
    make(source, "config.json")
    save_file({"lm_head.weight": tied, "wte.weight": tied}, source, dedupe=True)
    ckpt("convert", source, out)
    assert len(safetensors.numpy.load_file(out / "model.safetensors")) == 2


def test_a_tie_is_kept_only_if_every_source_has_it(source, out, tmp_path):
    tied, other = floats(1, 4), make(tmp_path / "other", "model.safetensors")
    make(source, "model.safetensors sub/model.safetensors")
    make(other, "sub/model.safetensors")
    save_file({"a": tied, "b": tied}, source / "sub", dedupe=True)
    save_file({"a": tied, "b": floats(3, 4)}, other / "sub")
    ckpt("average", source, source, "-o", out)
    assert list(safetensors.numpy.load_file(out / "sub/model.safetensors")) == ["a"]
    ckpt("average", other, source, "-o", out)
    assert load_file(out / "sub")["b"][0] == 2


def test_scales_of_quantised_weights_are_neither_cast_nor_averaged(tmp_path, out):
    def save(name, value):
        scales = ("q.weight_scale", "q.weight_scale_inv", "q.input_scale", "q.weight.absmax")
        plain = ("q.bias", "norm.scale", "block.layer_scale", "logit_scale")
        tensors = {"q.weight": np.full((2, 2), value, np.int8)}
        tensors |= dict.fromkeys(scales, floats(value * 1e-8, 1))
        save_file(tensors | dict.fromkeys(plain, floats(value, 1)), tmp_path / name)
        return tensors, plain

    save("a", 1)
    kept, plain = save("b", 2)
    assert sorted(report("convert", tmp_path / "b", out, "--dtype", "f16")["cast"]) == sorted(plain)
    ckpt("average", tmp_path / "a", tmp_path / "b", "-o", out, "--dtype", "f16")
    for name, values in load_file(out).items():
        np.testing.assert_array_equal(values, kept.get(name, np.float16([1.5])), strict=True)


def test_values_that_become_zero_are_counted_in_one_warning(file, out):
    few = np.float32([0, -0.0, 1, 1e-7, -1e-9] * 100)
    save_file({"few": few, "all": floats(2e-8, 3), "none": floats(0, 4)}, file)
    for noun, command in ("values", ("convert", file)), ("means", ("average", file, file, "-o")):
        (line,) = ckpt(*command, out, "--dtype", "f16").stderr.splitlines()
        assert f'3 of the {noun} of "all" became zero as F16, as did 100 in 1 other' in line
    assert ckpt("convert", file, out, "--dtype", "bf16").stderr == ""


@pytest.mark.parametrize(
    ("empty", "whole", "status"), [(2, 0, 2), (3, 1, 2), (1, 3, 0)], ids=["all", "most", "few"]
)
def test_weights_that_were_not_gathered_are_not_exported(empty, whole, status, tmp_path, out):
    model = {f"empty.{i}.weight": floats(0, 0) for i in range(empty)}
    for i in range(whole):
        model |= {f"whole.{i}.weight": floats(1, 2, 2), f"norm.{i}.weight": floats(1, 2)}
    with libckpt.Run(tmp_path / "run") as run:
        run.save(1, {"model": model})
    assert "ZeRO-3" in ckpt("export", tmp_path / "run", out, "--step", "1", status=status).stderr
    assert out.exists() == (status == 0)


def test_an_item_of_plain_values_is_not_taken_for_an_empty_model(tmp_path, out):
    with libckpt.Run(tmp_path / "run") as run:
        run.save(1, {"model": {"threshold": 0.5}})
    ckpt("export", tmp_path / "run", out, "--step", "1")
    assert load_file(out) == {"threshold": 0.5}


@pytest.mark.parametrize("name", ["o.npy", "o.onnx", "o.H5", "o.pkl", "o.tar.gz", "o.pdparams"])
def test_a_name_that_promises_another_format_is_refused_or_warned_of(name, tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "libckpt"):
        for quiet in ("a.safetensors", "a.ckpt", "a-1.5b"):
            save_file({"a": floats(1, 2)}, tmp_path / quiet)
        assert caplog.text == ""
        save_file({"a": floats(1, 2)}, tmp_path / f"saved-{name}")
    assert "end the name in .safetensors" in caplog.text
    assert "writes no" in ckpt("convert", tmp_path / "a-1.5b", tmp_path / name, status=2).stderr
    assert not (tmp_path / name).exists()
