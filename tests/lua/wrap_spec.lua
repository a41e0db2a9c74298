local ckpt = require "ckpt"
local raises = require("refusals").raises

describe("ckpt.wrap", function()
  it("refuses what is not a host's memory", function()
    raises("userdata", ckpt.wrap, "text", "U8", { 1 })
    raises("userdata", ckpt.wrap, ckpt.tensor("U8", { 1 }), "U8", { 1 })
  end)

  -- On Lua 5.4 only a host has memory to wrap: see host.c.
  if not jit then return end
  local ffi = require "ffi"

  it("shares an FFI array, by strides and offset in elements", function()
    local array = ffi.new("float[6]", 1, 2, 3, 4, 5, 6)
    local transposed = ckpt.wrap(array, "F32", { 3, 2 }, { strides = { 1, 3 } })
    transposed:set(1, 2, 40)
    assert.equal(40, array[3])
    assert.same({ { 1, 40 }, { 2, 5 }, { 3, 6 } }, ckpt.load(ckpt.save { transposed })[1]:totable())
    local reversed = ckpt.wrap(array, "F32", { 2 }, { strides = { -1 }, offset = 5 })
    assert.equal(ckpt.tensor("F32", { 2 }, { 6, 5 }), reversed)
  end)

  it("keeps the array and the owner alive", function()
    local weak = setmetatable({}, { __mode = "v" })
    local function wrap()
      local array, owner = ffi.new("int32_t[?]", 2, 7), ffi.new("int32_t[1]", 9)
      weak[1], weak[2] = array, owner
      return ckpt.wrap(array, "I32", { 2 }), ckpt.wrap(owner + 0, "I32", { 1 }, { owner = owner })
    end
    local first, second = wrap()
    collectgarbage()
    collectgarbage()
    assert.same({ 2, 7, 9 }, { #weak, first[2], second[1] })
  end)

  it("checks the bounds of an array", function()
    local array = ffi.new("float[?]", 4)
    raises("outside", ckpt.wrap, array, "F32", { 5 })
    raises("outside", ckpt.wrap, array, "F32", { 4 }, { offset = 1 })
    raises("outside", ckpt.wrap, array, "F32", { 3 }, { strides = { 2 } })
    raises("outside", ckpt.wrap, array, "F32", { 2 }, { strides = { -1 } })
    raises("null", ckpt.wrap, ffi.new("float *"), "F32", { 1 })
    raises("array or pointer", ckpt.wrap, ffi.new("int64_t", 8), "F32", { 1 })
  end)
end)
