"""The manual's other examples of restores are true: the report, and the JSON, C and shell."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import libckpt
import pytest
import torch
from libckpt.torch import load_file
from manual import ROOT, blocks, program

PAGE = ROOT / "doc/guides/restoring.md"
C_GUIDE = ROOT / "doc/guides/c.md"
EXAMPLE = ROOT / "doc/examples/warm_start.c"


def output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def only_block(language, page=PAGE):
    [(_, text)] = blocks(page, language)
    return text


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """What the page's Python leaves behind, and what it prints."""
    folder = tmp_path_factory.mktemp("page")
    printed = output(sys.executable, "-c", program(PAGE, "python"), cwd=folder)
    (folder / "printed.txt").write_text(printed)
    return folder


def test_the_report_prints_as_shown(folder):
    assert (folder / "printed.txt").read_text() == only_block("text")


def test_the_rules_file_is_obeyed(folder):
    rules = folder / "rules.json"
    rules.write_text(only_block("json", ROOT / "doc/reference/restoring.md"))
    report = libckpt.convert(folder / "pretrained", folder / "ruled.safetensors", rules=rules)
    assert "transformer.embedding.weight" in report.loaded
    assert "transformer.ln_f.bias" in report.skipped


def test_the_shell_commands_succeed(folder):
    programs = [Path(os.environ["CKPT"]).resolve().parent, Path(sys.executable).parent]
    path = os.pathsep.join([*map(str, programs), os.environ["PATH"]])
    output("sh", "-ec", only_block("sh"), cwd=folder, env=os.environ | {"PATH": path})
    german = torch.load(folder / "german.pt")
    encoder = {name: each.bfloat16() for name, each in german.items() if name.startswith("encoder")}
    torch.testing.assert_close(load_file(folder / "encoder.safetensors"), encoder, rtol=0, atol=0)


def test_the_c_program_starts_from_pretrained_weights_and_then_resumes(folder):
    [recipe] = [code for _, code in blocks(C_GUIDE, "c") if '"pretrained"' in code]
    assert textwrap.indent(recipe, "    ") in EXAMPLE.read_text()
    library = Path(os.environ["CKPT_LIBRARY"]).resolve()
    link = [library, f"-Wl,-rpath,{library.parent}"]
    output("cc", f"-I{ROOT}/include", EXAMPLE, *link, "-o", folder / "warm_start")
    assert "resized" in output("./warm_start", cwd=folder)
    assert output("./warm_start", cwd=folder) == ""
    old = load_file(folder / "pretrained")["transformer.wte.weight"]
    new = load_file(folder / "embeddings/checkpoint-2/model.safetensors")["embedding"]
    added = torch.zeros(4, 8)
    added[-1, 0] = 0.02  # Each start trains for one step.
    assert torch.equal(new, torch.cat([old, added]))
