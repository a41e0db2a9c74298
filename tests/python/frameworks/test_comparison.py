"""The README's table of libckpt and its peers: each cell is found out by trying."""

import inspect
import zipfile

import libckpt
import numpy as np
import orbax.checkpoint as ocp
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from manual import README

# Random bytes do not compress, so that each peer's files hold them as they are.
WEIGHTS = torch.from_numpy(np.random.default_rng(0).integers(256, size=1 << 22, dtype=np.uint8))


def load_dcp(path):
    state = {"w": torch.empty_like(WEIGHTS)}
    dcp.load(state, checkpoint_id=path, no_dist=True)
    return state


def save_orbax(state, path):
    ocp.PyTreeCheckpointer().save(
        path, {k: np.asarray(v) if k == "w" else v for k, v in state.items()}
    )


PEERS = {
    "libckpt": (
        lambda state, path: libckpt.Run(path).save(1, {"model": state}),
        lambda path: libckpt.Run(path).latest().load("model"),
    ),
    "safetensors": (safetensors.torch.save_file, safetensors.torch.load_file),
    "`torch.save`": (torch.save, torch.load),
    "DCP": (lambda state, path: dcp.save(state, checkpoint_id=path, no_dist=True), load_dcp),
    "Orbax": (save_orbax, lambda path: ocp.PyTreeCheckpointer().restore(path)),
}


class Unknown:
    pass


def files_of(peer, folder):
    PEERS[peer][0]({"w": WEIGHTS}, folder / "saved")
    assert np.array_equal(PEERS[peer][1](folder / "saved")["w"], WEIGHTS)
    files = [path for path in folder.rglob("*") if path.is_file()]
    return sorted(files, key=lambda path: path.stat().st_size)


def notices_a_flip(peer, folder):
    largest = files_of(peer, folder)[-1]
    data = bytearray(largest.read_bytes())
    data[len(data) // 2] ^= 1
    largest.write_bytes(data)
    try:
        loaded = PEERS[peer][1](folder / "saved")
    except Exception:
        return True
    assert not np.array_equal(loaded["w"], WEIGHTS)
    return False


def is_pickled(path):
    if zipfile.is_zipfile(path):
        return any(name.endswith(".pkl") for name in zipfile.ZipFile(path).namelist())
    return path.read_bytes()[:2] in (b"\x80\x02", b"\x80\x04", b"\x80\x05")


def writes_no_pickle(peer, folder):
    return not any(map(is_pickled, files_of(peer, folder)))


def writes_safetensors(peer, folder):
    try:
        return torch.equal(safetensors.torch.load_file(files_of(peer, folder)[-1])["w"], WEIGHTS)
    except safetensors.SafetensorError:
        return False


def keeps_the_best(peer, folder):
    """The others write one path at a time, and know nothing of earlier ones."""
    losses = {1: 0.25, 2: 0.75, 3: 0.5, 4: 0.875}
    if peer == "libckpt":
        with libckpt.Run(folder, keep_best=1, metric="loss", mode="min") as run:
            for step, loss in losses.items():
                run.save(step, {"model": {"w": WEIGHTS[:step]}}, {"loss": loss})
            return [each.step for each in run.checkpoints()] == [1, 4]
    if peer == "Orbax":
        options = ocp.CheckpointManagerOptions(max_to_keep=1, best_fn=min, best_mode="min")
        with ocp.CheckpointManager(folder, options=options) as manager:
            for step, loss in losses.items():
                manager.save(step, args=ocp.args.StandardSave({"w": np.ones(4)}), metrics=[loss])
        return manager.all_steps() == [1]
    save = {"safetensors": safetensors.torch.save_file, "`torch.save`": torch.save, "DCP": dcp.save}
    names = inspect.signature(save[peer]).parameters
    return any(word in name for name in names for word in ("keep", "metric", "best"))


def saves_any_object(peer, folder):
    try:
        PEERS[peer][0]({"w": WEIGHTS, "object": Unknown()}, folder / "saved")
    except (TypeError, ValueError):
        return False
    return True


ROWS = {
    "A flipped bit in the weights is an error": notices_a_flip,
    "Writes no pickle": writes_no_pickle,
    "Writes safetensors files": writes_safetensors,
    "Keeps the best checkpoints by a metric": keeps_the_best,
    "Saves an object of any class, unprepared": saves_any_object,
}


def table():
    section = README.read_text().split("## Compared with")[1].split("\n## ")[0]
    lines = [line.strip("|").split("|") for line in section.splitlines() if line.startswith("|")]
    (_, *peers), _, *rows = [[cell.strip() for cell in line] for line in lines]
    return {title: dict(zip(peers, cells, strict=True)) for title, *cells in rows}


def test_the_table_has_just_these_rows():
    assert table().keys() == ROWS.keys()


@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.parametrize("title", ROWS, ids=lambda title: ROWS[title].__name__)
def test_a_cell_is_true(title, peer, tmp_path):
    assert table()[title][peer] == ("yes" if ROWS[title](peer, tmp_path) else "no")
