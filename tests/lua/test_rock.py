"""`luarocks make` installs a module that needs nothing more from the checkout."""

import subprocess
from pathlib import Path

import libckpt
import pytest
from programs import BUILD, ROOT, output

PROGRAM = """
    local ckpt = require "ckpt"
    assert(assert(ckpt.Run("out")):save(1, { model = { w = ckpt.tensor("F32", { 2 }, { 1, 2 }) } }))
    io.write(ckpt.version)
"""


@pytest.mark.parametrize(
    "lua, version, folder, rockspec",
    [
        ("lua5.3", "5.3", "bindings/lua", []),
        ("lua5.4", "5.4", "bindings/lua", []),
        ("luajit", "5.1", ".", [f"bindings/lua/ckpt-{libckpt.__version__}-1.rockspec"]),
    ],
    ids=["lua5.3", "lua5.4", "luajit"],
)
def test_the_rock_installs_and_saves_a_run(lua, version, folder, rockspec, monkeypatch):
    tree = Path("rock tree").resolve()
    luarocks = ["luarocks", "--lua-version", version, "--tree", tree]
    output(*luarocks, "make", *rockspec, cwd=ROOT / folder)
    assert "libckpt" not in output("ldd", tree / f"lib/lua/{version}/ckpt.so")

    monkeypatch.setenv("LUA_CPATH", output(*luarocks, "path", "--lr-cpath").strip())
    assert output(lua, "-e", PROGRAM) == libckpt.__version__
    assert libckpt.Run("out").latest().load("model")["w"].tolist() == [1, 2]

    monkeypatch.setenv("AWS_ENDPOINT_URL", "no URL")  # Only a build with S3 looks at it.
    program = 'print(select(2, require("ckpt").load_file("s3://bucket/model.safetensors")))'
    assert "AWS_ENDPOINT_URL holds a space" in output(lua, "-e", program)


def refusal(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode != 0
    return result.stderr


@pytest.mark.parametrize("version", ["5.1", "5.2"])
def test_the_rock_refuses_another_lua(version, tmp_path, monkeypatch):
    monkeypatch.setenv("PKG_CONFIG_LIBDIR", str(tmp_path))  # Or "5.1" would stand for LuaJIT.
    monkeypatch.delenv("PKG_CONFIG_PATH", raising=False)
    command = ["luarocks", "--lua-version", version, "--tree", tmp_path, "make"]
    message = refusal(*command, cwd=ROOT / "bindings/lua")
    assert f"ckpt needs Lua 5.3, Lua 5.4 or LuaJIT, but this is Lua {version}" in message
    assert not list(tmp_path.rglob("ckpt.so"))


def test_lua_5_1_is_told_that_the_module_of_luajit_is_not_for_it(monkeypatch):
    monkeypatch.setenv("LUA_CPATH", f"{BUILD}/bindings/lua/jit/?.so")
    assert "or LuaJIT, but this is Lua 5.1" in refusal("lua5.1", "-l", "ckpt", "-e", "")
