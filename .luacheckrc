std = "max" -- The code runs on Lua 5.3, Lua 5.4 and LuaJIT.
max_line_length = 100
files["tests/lua"] = { std = "+busted" }
files["bindings/lua/ckpt.d.lua"] = { unused = false }
