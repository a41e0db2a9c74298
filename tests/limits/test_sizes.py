"""Each limit in doc/reference/limits.md holds, and a refusal past it needs little memory."""

import json
import os
import resource
import struct
import zlib
from pathlib import Path

import libckpt
import numpy as np
import pytest
from libckpt.numpy import load_file, save_file
from support import BY_LOSS, ckpt, floats, make_run, make_trainer_run, parse, steps, weights

MIB = 1 << 20
HEADER_BYTES, JSON_VALUES = 100_000_000, 4_000_000
ONE = {1: 0.5}
BYTE = '"dtype":"U8","shape":[1],"data_offsets":[0,1]'
SWEEP = ["sweep", "root", "--metric", "loss", "--mode", "min", "--final"]


def capped(*arguments, status=0, kind=resource.RLIMIT_AS, cap=64 * MIB):
    def limit():
        resource.setrlimit(kind, (cap, cap))

    return parse(ckpt("--json", *arguments, status=status, preexec_fn=limit).stdout)


def refused(*arguments, naming, code="limit", **options):
    error = capped(*arguments, status=1, **options)["error"]
    assert error["status"] == code and str(naming) in error["message"], error


def raises_limit(naming, call, *arguments, **options):
    with pytest.raises(libckpt.Error, match=str(naming)) as raised:
        call(*arguments, **options)
    assert raised.value.status == "limit"


def put_header(header, path="m.safetensors"):
    Path(path).write_bytes(struct.pack("<Q", len(header)) + header.encode() + b"\1")
    return path


def put_index(extra):
    put_header(f'{{"a":{{{BYTE}}}}}')
    Path("i.json").write_text(f'{{"weight_map":{{"a":"m.safetensors"}},"x":{extra}}}')
    return "i.json"


def nest(depth):
    return "[" * depth + "]" * depth


def test_header_bytes():
    path = put_header(f'{{"a":{{{BYTE}}}}}'.ljust(HEADER_BYTES))
    assert capped("inspect", path, cap=160 * MIB)["tensor_count"] == 1
    with open(path, "r+b") as file:
        file.write(struct.pack("<Q", HEADER_BYTES + 1))
    refused("inspect", path, naming=HEADER_BYTES)
    os.remove(path)


def test_rank():
    def of_rank(rank):
        return put_header(json.dumps({"a": ["U8", [1] * rank, [0, 1]]}))

    assert capped("inspect", of_rank(255))["tensors"][0]["shape"] == [1] * 255
    for rank in (256, 1_000_000):
        refused("inspect", of_rank(rank), naming=255)


def test_nesting_of_a_header():
    def of_depth(depth):
        return put_header(f'{{"a":{{{BYTE},"x":{nest(depth - 2)}}}}}')

    assert capped("inspect", of_depth(127))["tensor_count"] == 1
    for depth in (128, 1_000_000):
        refused("inspect", of_depth(depth), naming=127)


def test_nesting_of_a_state():
    state = "leaf"
    for _ in range(100):
        state = {"k": state}
    save_file(state, "m.safetensors")
    assert load_file("m.safetensors") == state
    raises_limit(100, save_file, {"k": state}, "m.safetensors")


@pytest.mark.parametrize("claim", [HEADER_BYTES, 2**32, 2**63, 2**64 - 1])
def test_a_small_file_that_claims_a_huge_header(claim):
    Path("m.safetensors").write_bytes(struct.pack("<Q", claim) + b"{}")
    refused("inspect", "m.safetensors", code="damaged", naming="header")


@pytest.mark.parametrize(
    ("shape", "end"), [([2**40], 2**40), ([2**40], 1), ([2**32, 2**32], 0), ([2**63], 2**63)]
)
def test_a_small_file_that_claims_a_huge_tensor(shape, end):
    path = put_header(json.dumps({"a": ["U8", shape, [0, end]]}))
    refused("convert", path, "out.safetensors", code="damaged", naming=path)


@pytest.mark.parametrize("offset", [12, 16], ids=["header", "chunks"])
@pytest.mark.parametrize("claim", [HEADER_BYTES, 2**32 - 1])
def test_a_small_compressed_file_that_claims_much(offset, claim):
    save_file(weights(1), "m.ckptz")
    data = bytearray(Path("m.ckptz").read_bytes())
    struct.pack_into("<I", data, offset, claim)
    struct.pack_into("<I", data, 28, zlib.crc32(data[:28]))
    Path("m.ckptz").write_bytes(data)
    refused("inspect", "m.ckptz", code="damaged", naming="m.ckptz")


def test_json_nesting():
    assert capped("inspect", put_index(nest(254)))["tensor_count"] == 1
    for depth in (255, 1_000_000):
        refused("inspect", put_index(nest(depth)), naming=255)


def test_brackets_and_commas_in_text_do_not_count():
    text = json.dumps('\\"[{' * 300 + "," * JSON_VALUES + "\\")
    assert capped("inspect", put_index(text))["tensor_count"] == 1


def test_json_values():
    # The document, the weight map, its entry and the list are values too.
    def of_values(count):
        return put_index("[" + "true," * (count - 5) + "true]")

    assert capped("inspect", of_values(JSON_VALUES), cap=128 * MIB)["tensor_count"] == 1
    refused("inspect", of_values(JSON_VALUES + 1), naming=JSON_VALUES)


def test_json_that_would_take_a_gigabyte_as_a_tree():
    bomb = '"x":[' + "{}," * JSON_VALUES + "{}]}"
    run = make_run(Path("root/run"), ONE, **BY_LOSS)
    ckpt(*SWEEP, "--export", "out")
    for name, command in {
        "i.json": ["inspect", "i.json"],
        "rules.json": ["convert", "out", "new", "--rules", "rules.json"],
        "root/.ckpt/ledger.json": SWEEP,
        "out/.ckpt-export.json": ["export", run, "out"],
    }.items():
        Path(name).write_text("{" + bomb)
        refused(*command, naming=JSON_VALUES)

    (run / ".ckpt/history.jsonl").write_text("{" + bomb + "\n")
    assert capped("ls", run)["checkpoints"][0]["metrics"] == {"loss": 0.5}
    rest = '",' + bomb
    manifest = f'{{\n  "checksum": "{zlib.crc32(rest.encode()):08x}{rest}'
    (run / "checkpoint-1/ckpt.json").write_text(manifest)
    assert str(JSON_VALUES) in problem_of(run)


def test_a_ledger_that_could_not_be_read_back_is_not_written():
    run = make_run(Path("root/run"), {1: 0.5, 2: 0.4}, **BY_LOSS)
    ledger = Path("root/.ckpt/ledger.json")
    ledger.parent.mkdir()
    full = '{"version":1,"runs":{},"x":[' + "true," * (JSON_VALUES - 5) + "true]}"
    ledger.write_text(full)
    refused(*SWEEP, naming=JSON_VALUES, cap=256 * MIB)
    assert ledger.read_text() == full and steps(run) == [1, 2]


@pytest.mark.parametrize(
    ("name", "limit", "command"),
    [
        ("i.json", 256 * MIB, ["inspect", "i.json"]),
        ("root/.ckpt/ledger.json", 256 * MIB, SWEEP),
        ("out/.ckpt-export.json", 256 * MIB, ["export", "root/run", "out"]),
        ("out/config.json", 256 * MIB, ["convert", "out", "new", "--dtype", "f16"]),
        ("r.json", 64 * MIB, ["convert", "out", "new", "--rules", "r.json"]),
        ("p.json", MIB, ["prune", "root/run", "--policy", "p.json"]),
    ],
)
def test_bytes_of_a_json_file(name, limit, command):
    make_run(Path("root/run"), ONE, **BY_LOSS)
    ckpt(*SWEEP, "--export", "out")
    with open(name, "ab") as file:
        file.truncate(limit + 1)
    refused(*command, naming=limit)


def test_a_policy_may_fill_its_limits():
    run = make_run(Path("run"), {1: 0.5, 2: 0.6}, **BY_LOSS)

    def with_rankings(count):
        also = [{"metric": f"m{i}", "mode": "max", "keep_best": 1} for i in range(count - 1)]
        Path("p.json").write_text(json.dumps(BY_LOSS | {"keep_last": 1, "also": also}).ljust(MIB))
        return "prune", run, "--policy", "p.json", "--dry-run"

    assert len(capped(*with_rankings(32))["policy"]["also"]) == 31
    refused(*with_rankings(33), naming=31)


def test_a_remap_of_a_million_rows():
    rows = np.arange(1_000_000, dtype=np.int32)
    save_file({"wte": rows}, "m.safetensors")
    Path("r.json").write_text(json.dumps({"remap": {"wte": rows[::-1].tolist()}}))
    target = {"wte": np.zeros_like(rows)}
    libckpt.restore(target, "m.safetensors", rules="r.json")
    assert (target["wte"] == rows[::-1]).all()


def problem_of(run):
    (checkpoint,) = capped("ls", run)["checkpoints"]
    return checkpoint["problem"] and checkpoint["problem"]["message"]


def test_an_oversized_manifest_or_trainer_state_is_that_checkpoints_problem():
    ours, theirs = make_run(Path("ours"), ONE), make_trainer_run(Path("theirs"), ONE)
    for run, name in ((ours, "ckpt.json"), (theirs, "trainer_state.json")):
        os.truncate(run / "checkpoint-1" / name, 256 * MIB + 1)
        assert str(256 * MIB) in problem_of(run)


def test_trainer_state():
    run = make_trainer_run(Path("run"), ONE)

    def problem(text):
        (run / "checkpoint-1/trainer_state.json").write_text(f'{{"global_step":1,{text}}}')
        return problem_of(run)

    def log(count):
        return '"log_history":' + json.dumps([{"step": 1} | {f"m{i}": i for i in range(count)}])

    assert problem(log(16384)) is None
    assert "16384" in problem(log(16385))
    assert problem('"trial_params":{"a":[' + "1," * (MIB // 8 - 4) + "1]}") is None
    assert str(MIB // 4) in problem('"trial_params":{"a":[' + "{}," * JSON_VALUES + "{}]}")
    assert problem(f'"trial_params":{{"a":{nest(125)}}}') is None
    assert "127" in problem(f'"trial_params":{{"a":{nest(126)}}}')


def test_folder_depth_in_a_checkpoint():
    with libckpt.Run("run") as run:
        deepest = "d/" * 32 + "f"
        run.save(1, {"model": weights(1)}, files={deepest: b"x"})
        run.export("out", step=1)
        run.export("out", step=1)
        assert Path("out", deepest).read_bytes() == b"x"
        raises_limit(32, run.save, 2, {"model": weights(2)}, files={"d/" + deepest: b"x"})
    assert steps(Path("run")) == [1]


def test_length_of_names():
    tensors = {"n" * 100_000: floats(1, 1), "b": floats(2, 1)}
    file = "f" * 243 + ".safetensors"
    save_file(tensors, file)
    assert load_file(file).keys() == tensors.keys()
    with libckpt.Run("r" * 255, max_shard_size=1) as run:
        assert run.save(1, {"i" * 200: tensors}).load("i" * 200).keys() == tensors.keys()
        raises_limit(200, run.save, 2, {"i" * 201: tensors})
        run.save(2, {"model": tensors}, files={"a" * 255: b"x"})
        for length in (120, 121, 200, 200):
            run.export("e" * length, step=2)
            assert Path("e" * length, "a" * 255).read_bytes() == b"x"
        raises_limit(200, run.export, "e" * 201, step=2)


def test_length_of_a_path():
    def of_length(length):
        path = os.getcwd() + ("/" + "d" * 99) * 50
        return Path(path[: length - 1] + "e")

    run = make_run(of_length(3900), keep_last=1, **BY_LOSS)
    assert steps(run) == [500] and capped("verify", run, "--threads", 1)["result"] == "ok"
    raises_limit(4095, make_run, of_length(4090))
    refused("inspect", of_length(4096), naming=4095)


def test_thousands_of_files_with_256_descriptors():
    def scarce(*arguments):
        return capped(*arguments, kind=resource.RLIMIT_NOFILE, cap=256)

    tensors = {f"t{i}": floats(i, 4) for i in range(2048)}
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, before[1]))
    try:
        with libckpt.Run("run", max_shard_size=1, durable=False) as run:
            saved = run.save(1, {"model": tensors})
            state = {"model": {name: floats(-1, 4) for name in tensors}}
            run.resume(state)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
    assert len(list(saved.path.glob("*.safetensors"))) == 2048
    assert all((state["model"][name] == tensors[name]).all() for name in tensors)
    assert scarce("verify", "run")["result"] == "ok"
    scarce("export", "run", "out", "--step", 1)
    scarce("average", saved.path, saved.path, "-o", "mean.safetensors")
    assert scarce("diff", "out", saved.path)["same"] == 2048
    assert scarce("diff", "mean.safetensors", saved.path)["same"] == 2048


def test_an_average_of_more_models_than_descriptors():
    models = [f"{i}.safetensors" for i in range(301)]
    for i, model in enumerate(models):
        save_file({"w": floats(i, 4)}, model, durable=False)
    capped("average", *models, "-o", "mean.safetensors", kind=resource.RLIMIT_NOFILE, cap=256)
    assert (load_file("mean.safetensors")["w"] == 150).all()
