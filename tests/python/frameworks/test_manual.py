"""The manual's examples are true.

The `python` blocks of a page make one program, which is run in an empty folder. A new page or block
is picked up unasked; code that cannot run here is fenced as `py`. The page on many ranks is run by
test_distributed_page.py.
"""

import subprocess
import sys
import textwrap

import pytest
from manual import README, ROOT, blocks, name_of, pages, program

PAGES = [page for page in pages("python") if name_of(page) != "doc/guides/distributed.md"]


def run_page(page, folder):
    script = folder / f"{page.stem}_md.py"
    script.write_text(program(page, "python"))
    subprocess.run([sys.executable, script], cwd=folder, check=True)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_examples_of_a_page_run(page, tmp_path):
    run_page(page, tmp_path)


def test_the_python_loop_of_the_readme_resumes_exactly(tmp_path):
    last = tmp_path / "out/checkpoint-500"
    run_page(README, tmp_path)
    first = last.rename(tmp_path / "first")
    run_page(README, tmp_path)
    assert (last / "model.safetensors").read_bytes() == (first / "model.safetensors").read_bytes()
    assert (tmp_path / "release/model.safetensors").is_file()


def test_with_its_one_changed_line_that_loop_goes_on_from_an_empty_disk(tmp_path, monkeypatch):
    [(_, change)] = blocks(README, "diff")
    before, after = (line[1:].split("...")[0] for line in change.splitlines())
    code = program(README, "python").replace(before, after)
    code = code.replace("s3://bucket", f"file://{tmp_path}")
    for machine in ("first", "second"):
        (tmp_path / machine).mkdir()
        monkeypatch.chdir(tmp_path / machine)
        exec(code, names := {})
    assert names["found"].step == 500
    first, second = (tmp_path / name / "release/model.safetensors" for name in ("first", "second"))
    assert first.read_bytes() == second.read_bytes()


def test_that_loop_saves_a_last_step_off_the_cadence_and_can_be_run_again(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        exec(program(README, "python").replace("500", "530").replace("501", "531"), {})
    assert (tmp_path / "out/checkpoint-530").is_dir()
    assert not caplog.messages


def test_the_c_loop_of_the_readme_is_that_of_the_example():
    [(_, loop)] = blocks(README, "c")
    assert textwrap.indent(loop, "    ") in (ROOT / "doc/examples/loop.c").read_text()
