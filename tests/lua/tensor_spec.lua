local ckpt = require "ckpt"
local raises = require("refusals").raises

describe("a tensor", function()
  it("is made alike from a flat table, a nested one and bytes", function()
    local tensor = ckpt.tensor("U8", { 2, 3 }, { 1, 2, 3, 4, 5, 6 })
    assert.equal(tensor, ckpt.tensor("uint8", { 2, 3 }, { { 1, 2, 3 }, { 4, 5, 6 } }))
    assert.equal(tensor, ckpt.tensor("U8", { 2, 3 }, "\1\2\3\4\5\6"))
    assert.same({ { 1, 2, 3 }, { 4, 5, 6 } }, tensor:totable())
    assert.same({ "U8", { 2, 3 }, 2 }, { tensor:dtype(), tensor:shape(), #tensor })
    assert.equal('ckpt.tensor("U8", {2, 3})', tostring(tensor))
  end)

  it("is zeros without data, and may be empty or of rank 0", function()
    assert.same({ 0, 0 }, ckpt.tensor("F32", { 2 }):totable())
    assert.same({ {}, {} }, ckpt.tensor("F32", { 2, 0 }, {}):totable())
    assert.equal("", ckpt.tensor("F32", { 0 }, ""):bytes())
    assert.equal(2.5, ckpt.tensor("F64", {}, 2.5):get())
  end)

  it("differs by dtype, shape or one bit", function()
    local zeros = ckpt.tensor("I32", { 2 })
    assert.not_equal(zeros, ckpt.tensor("F32", { 2 }))
    assert.not_equal(zeros, ckpt.tensor("I32", { 1, 2 }))
    assert.not_equal(zeros, ckpt.tensor("I32", { 2 }, { 0, 1 }))
    assert.not_equal(zeros, ckpt.none)
  end)

  it("counts its elements from 1", function()
    local matrix, vector = ckpt.tensor("I16", { 2, 2 }), ckpt.tensor("BOOL", { 2 })
    matrix:set(2, 1, -7)
    vector[2] = true
    assert.same({ { 0, 0 }, { -7, 0 } }, matrix:totable())
    assert.same({ -7, false, true }, { matrix:get(2, 1), vector[1], vector[2] })
    assert.is_nil(vector[3])
    raises("from 1 to 2", matrix.get, matrix, 0, 1)
    raises("from 1 to 2", function() vector[3] = true end)
    raises("each of its 2 dimensions", function() return matrix[1] end)
  end)

  it("rounds halves to the nearest even", function()
    local f16 = ckpt.tensor("F16", { 3 }, { 1 + 2 ^ -11, 1 + 3 * 2 ^ -11, -math.huge })
    assert.same({ 1, 1 + 2 ^ -9, -math.huge }, f16:totable())
    local bf16 = ckpt.tensor("BF16", { 2 }, { 1 + 2 ^ -8, 1 + 3 * 2 ^ -8 })
    assert.equal("\x80\x3f\x82\x3f", bf16:bytes())
  end)

  it("keeps other narrow floats as bytes", function()
    local state = { ckpt.tensor("F8_E4M3", { 2 }, "ab"), ckpt.tensor("F4", { 4 }, "cd") }
    assert.same(state, ckpt.load(ckpt.save(state)))
    raises("use the tensor's bytes", state[2].get, state[2], 4)
  end)

  it("refuses values that do not fit", function()
    for _, case in ipairs {
      { "U8", 256 }, { "U8", -1 }, { "I8", 128 }, { "I8", -129 }, { "I32", 0.5 }, { "I32", "1" },
      { "F16", 65520 }, { "F32", 1e39 }, { "F32", "1" }, { "BOOL", 1 }, { "I64", 0 / 0 },
      { "I64", 2 ^ 53 }, { "I64", ckpt.integer "9223372036854775808" },
      { "U64", ckpt.integer "-9223372036854775808" },
      { "U64", ckpt.integer "18446744073709551616" },
    } do
      raises("does not fit " .. case[1], ckpt.tensor, case[1], { 1 }, { case[2] })
    end
  end)

  it("refuses data of another shape", function()
    raises("a table of 4 expected", ckpt.tensor, "F32", { 2, 2 }, { 1, 2, 3 })
    raises("a table of 2 expected", ckpt.tensor, "F32", { 2, 2 }, { { 1, 2 }, { 3 } })
    raises("8 bytes expected", ckpt.tensor, "F32", { 2 }, "short")
    raises("integers of 0 or more", ckpt.tensor, "F32", { -1 })
    raises("integers of 0 or more", ckpt.tensor, "F32", { rows = 2, columns = 3 })
    raises("F33", ckpt.tensor, "F33", { 1 })
  end)

  it("holds 64-bit integers exactly", function()
    for _, case in ipairs {
      { "I64", "9007199254740993", "\1\0\0\0\0\0\32\0" },
      { "I64", "-9223372036854775808", "\0\0\0\0\0\0\0\128" },
      { "U64", "18446744073709551615", ("\255"):rep(8) },
    } do
      local tensor = ckpt.tensor(case[1], { 1 }, { ckpt.integer(case[2]) })
      assert.equal(case[3], tensor:bytes())
      assert.equal(case[2], tostring(tensor[1]):match("^[-%d]+"))
    end
    raises("decimal digits", ckpt.integer, "007")
  end)
end)
