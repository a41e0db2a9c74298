local ckpt = require "ckpt"
local raises = require("refusals").raises

describe("ckpt.wrap", function()
  it("refuses what is not a host's memory", function()
    raises("userdata", ckpt.wrap, "text", "U8", { 1 })
    raises("userdata", ckpt.wrap, ckpt.tensor("U8", { 1 }), "U8", { 1 })
  end)

  -- Without the FFI, the memory comes from a host or a tensor: see host.c and memory_spec.lua.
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

  it("refuses a dtype that the memory's type does not hold", function()
    local doubles = ffi.new("double[4]")
    raises("type double does not hold F32", ckpt.wrap, doubles, "F32", { 4 })
    for _, pointer in ipairs { "double *", "const double *const", "double (*)[2]", "int32_t *" } do
      raises("does not hold F32", ckpt.wrap, ffi.cast(pointer, doubles), "F32", { 4 })
    end
    raises("type float", ckpt.wrap, ffi.new("float[?]", 4), "BF16", { 4 })
    raises("type float", ckpt.wrap, ffi.new("float[2][2]"), "I32", { 4 })
    raises("type int64_t", ckpt.wrap, ffi.new("long[4]"), "I32", { 4 })
  end)

  it("takes any dtype for untyped memory, and bits held in integers", function()
    local floats = ffi.new("float[2]", 1.5, 2.5)
    for _, pointer in ipairs { "void *", "char *", "uint8_t *", "struct { float x; } *" } do
      assert.equal(2.5, ckpt.wrap(ffi.cast(pointer, floats), "F32", { 2 })[2])
    end
    assert.equal(0x3f, ckpt.wrap(floats, "U8", { 8 })[4])
    assert.equal(1, ckpt.wrap(ffi.new("uint16_t[1]", 0x3f80), "BF16", { 1 })[1])
    assert.equal(7, ckpt.wrap(ffi.new("uint32_t[1]", 7), "I32", { 1 })[1])
    assert.equal("C64", ckpt.wrap(floats, "C64", { 1 }):dtype())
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
