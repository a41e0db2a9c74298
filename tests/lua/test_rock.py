"""`luarocks make` installs a module that needs nothing more from the checkout."""

from pathlib import Path

import libckpt
import pytest
from programs import ROOT, output

PROGRAM = """
    local ckpt = require "ckpt"
    assert(assert(ckpt.Run("out")):save(1, { model = { w = ckpt.tensor("F32", { 2 }, { 1, 2 }) } }))
    io.write(ckpt.version)
"""


@pytest.mark.parametrize(
    "lua, version, folder, rockspec",
    [
        ("lua5.4", "5.4", "bindings/lua", []),
        ("luajit", "5.1", ".", [f"bindings/lua/ckpt-{libckpt.__version__}-1.rockspec"]),
    ],
    ids=["lua5.4", "luajit"],
)
def test_the_rock_installs_and_saves_a_run(lua, version, folder, rockspec, monkeypatch):
    tree = Path("rock tree").resolve()
    luarocks = ["luarocks", "--lua-version", version, "--tree", tree]
    output(*luarocks, "make", *rockspec, cwd=ROOT / folder)
    assert "libckpt" not in output("ldd", tree / f"lib/lua/{version}/ckpt.so")

    monkeypatch.setenv("LUA_CPATH", output(*luarocks, "path", "--lr-cpath").strip())
    assert output(lua, "-e", PROGRAM) == libckpt.__version__
    assert libckpt.Run("out").latest().load("model")["w"].tolist() == [1, 2]
