-- Writing a tensor's memory all at once, and reaching it by its address.
local ckpt = require "ckpt"
local disk = require "disk"
local raises = require("refusals").raises

local function view(of, shape, options)
  options.owner = of
  return ckpt.wrap(of:pointer(), of:dtype(), shape, options)
end

local function counting()
  return ckpt.tensor("I16", { 4 }, { 1, 2, 3, 4 })
end

describe("fill", function()
  it("sets every element, and no memory between them", function()
    assert.same({ { 0.5 }, { 0.5 } }, ckpt.tensor("BF16", { 2, 1 }):fill(0.5):totable())
    assert.is_true(ckpt.tensor("BOOL", {}):fill(true):get())
    assert.same({}, ckpt.tensor("F32", { 0 }):fill(1):totable())
    local whole = counting()
    view(whole, { 2 }, { strides = { -2 }, offset = 3 }):fill(-7)
    assert.same({ 1, -7, 3, -7 }, whole:totable())
  end)

  it("changes nothing if the value does not fit", function()
    local tensor = counting()
    raises("32768 does not fit I16", tensor.fill, tensor, 32768)
    raises("a nil does not fit I16", tensor.fill, tensor)
    raises("have no Lua value", tensor.fill, ckpt.tensor("F4", { 2 }), 0)
    assert.equal(counting(), tensor)
  end)
end)

describe("copy", function()
  it("takes the values of any dtype, and shares nothing", function()
    local source, target = counting(), ckpt.tensor("I16", { 4 })
    assert.is_true(rawequal(target, target:copy(source)))
    source:fill(0)
    assert.equal(counting(), target)
    assert.equal("\18", ckpt.tensor("F4", { 2 }):copy(ckpt.tensor("F4", { 2 }, "\18")):bytes())
    assert.equal("", ckpt.tensor("F32", { 0 }):copy(ckpt.tensor("F32", { 0 })):bytes())
  end)

  it("reads all of a source that overlaps its target first", function()
    local shifted, to_strided, from_strided = counting(), counting(), counting()
    view(shifted, { 3 }, { offset = 1 }):copy(view(shifted, { 3 }, {}))
    assert.same({ 1, 1, 2, 3 }, shifted:totable())
    view(to_strided, { 4 }, { strides = { -1 }, offset = 3 }):copy(to_strided)
    assert.same({ 4, 3, 2, 1 }, to_strided:totable())
    from_strided:copy(view(from_strided, { 4 }, { strides = { -1 }, offset = 3 }))
    assert.same({ 4, 3, 2, 1 }, from_strided:totable())
  end)

  it("refuses another dtype or shape, and a target that cannot hold the values", function()
    local tensor = counting()
    raises('copy ckpt.tensor("U16", {4}) into ckpt.tensor("I16", {4})', tensor.copy, tensor,
      ckpt.tensor("U16", { 4 }))
    raises("shapes must be the same", tensor.copy, tensor, ckpt.tensor("I16", { 2, 2 }))
    raises("ckpt.tensor expected", tensor.copy, tensor, { 1, 2, 3, 4 })
    assert.equal(counting(), tensor)
    raises("elements overlap", tensor.copy, view(tensor, { 4 }, { strides = { 0 } }), counting())
  end)
end)

describe("pointer", function()
  it("reaches the elements of a loaded tensor, and not its file", function()
    local bytes = assert(ckpt.save { w = counting() })
    local loaded = assert(ckpt.load(bytes)).w
    local third = jit and require("ffi").cast("int16_t *", loaded:pointer()) + 1
      or view(loaded, { 2 }, { offset = 2 })
    third[1] = 9
    assert.same({ 1, 2, 9, 4 }, loaded:totable())
    assert.equal(counting(), assert(ckpt.load(bytes)).w)
  end)

  it("is refused where the elements are not in order", function()
    local strided = view(counting(), { 2 }, { strides = { 2 } })
    raises("has strides", strided.pointer, strided)
  end)
end)

describe("memory that a save borrows", function()
  local SIZE = 4 * 1024 * 1024

  for name, overwrite in pairs {
    fill = function(last) last:fill(0) end,
    copy = function(last) last:copy(ckpt.tensor("U8", { 1 })) end,
  } do
    it("is captured before " .. name .. " changes it, even through another tensor", function()
      local folder = disk.new_folder()
      finally(function() disk.remove(folder) end)
      local run, weights = assert(ckpt.Run(folder)), ckpt.tensor("U8", { SIZE })
      local last = view(weights, { 1 }, { offset = SIZE - 1 }):fill(1)
      assert(run:save(1, { model = { w = weights } }, { wait = false, copy = false }))
      overwrite(last)
      assert.same({ 1, 0 }, { assert(assert(run:latest()):load("model")).w[SIZE], weights[SIZE] })
      assert(run:close())
    end)
  end

  it("does not hold up a fill of other memory", function()
    local folder = disk.new_folder()
    finally(function() disk.remove(folder) end)
    local run, watched = assert(ckpt.Run(folder)), setmetatable({}, { __mode = "v" })
    local function start()
      local weights = counting()
      watched[1] = weights
      assert(run:save(1, { model = { w = weights } }, { wait = false, copy = false }))
    end
    start()
    counting():fill(0)
    collectgarbage()
    assert.is_not_nil(watched[1]) -- a wait for the capture would have let go of it
    assert(run:close())
  end)
end)
