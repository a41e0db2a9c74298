"""The plug-ins on odd paths and filesystems. As a program, it is one that cannot sync a folder."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest
from libckpt.lightning import CheckpointIO
from libckpt.transformers import RetentionCallback, last_checkpoint
from test_transformers import arguments, steps, trainer

pytestmark = pytest.mark.filterwarnings("ignore")

NO_FOLDER_SYNC = """
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

int fsync(int fd)
{
    struct stat info;
    if (fstat(fd, &info) != 0 || !S_ISDIR(info.st_mode))
        return fdatasync(fd);
    errno = EINVAL;
    return -1;
}
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_url_is_refused_before_training_where_only_a_folder_will_do():
    for refuses in (
        lambda: last_checkpoint(arguments("s3://b/r")),
        lambda: RetentionCallback(export="s3://b/r"),
        lambda: CheckpointIO().save_checkpoint({"epoch": 1}, Path("s3://b/r/a.ckpt")),
    ):
        with pytest.raises(ValueError, match="URL"):
            refuses()
    with pytest.raises(ValueError, match="does not take remote.*transformers.Trainer instead"):
        RetentionCallback(remote="s3://b/r")
    assert not os.listdir()
    with pytest.raises(ValueError, match="URL"):
        trainer("s3://b/r", RetentionCallback(keep_last=1)).train()


def test_the_callback_warns_that_it_uploads_nothing(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("CKPT_REMOTE", f"file://{tmp_path}/store")
    trainer("out", RetentionCallback(keep_last=1), max_steps=2).train()
    assert "uploads nothing" in caplog.text and os.listdir() == ["out"]


def test_a_copy_of_symlinks_is_not_started_afresh(tmp_path):
    trainer("out", max_steps=2).train()
    subprocess.run(["cp", "-rs", tmp_path / "out", "copy"], check=True)
    assert last_checkpoint(arguments("copy")) == "copy/checkpoint-2"
    os.rename("out", "moved")
    with pytest.raises(OSError, match="is a symlink"):
        last_checkpoint(arguments("copy"))


def test_a_folder_that_cannot_be_renamed_is_still_moved_aside(monkeypatch):
    trainer("out", max_steps=4).train()
    names, lower = sorted(os.listdir("out/checkpoint-4")), {*map(str, Path("out").iterdir())}
    rename = Path.rename

    def rename_only_upper(source, target):
        if str(source) in lower:
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", rename_only_upper)
    trainer("out", RetentionCallback(rewind=True), max_steps=2).train()
    (aside,) = Path("out/.ckpt").glob("rewound-*")
    assert steps(Path("out")) == [2]
    assert sorted(os.listdir(aside)) == ["checkpoint-2", "checkpoint-4"]
    assert sorted(os.listdir(aside / "checkpoint-4")) == names


def test_a_filesystem_need_not_sync_folders(tmp_path):
    compile_it = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", "refuse.so"]
    subprocess.run(compile_it, input=NO_FOLDER_SYNC, text=True, check=True)
    preload = {"LD_PRELOAD": str(tmp_path / "refuse.so")}
    subprocess.run([sys.executable, __file__], env=os.environ | preload, check=True)
    assert steps(Path("out")) == [4] and list(Path("out/.ckpt").glob("rewound-*/checkpoint-4"))
    assert CheckpointIO().load_checkpoint("new/folder/a.ckpt") == {"epoch": 1}


if __name__ == "__main__":
    with pytest.raises(OSError, match="Invalid argument"):
        os.fsync(os.open(".", os.O_RDONLY))
    CheckpointIO().save_checkpoint({"epoch": 1}, "new/folder/a.ckpt")
    for _ in range(2):
        trainer("out", RetentionCallback(keep_last=1, rewind=True), max_steps=4).train()
