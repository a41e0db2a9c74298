local ckpt = require "ckpt"
local disk = require "disk"
local refusals = require "refusals"

describe("a call", function()
  local state = { model = { weight = ckpt.tensor("F32", { 1000 }) } }
  local folder
  before_each(function() folder = disk.new_folder() end)
  after_each(function()
    ckpt.set_logger(nil)
    disk.remove(folder)
  end)

  it("raises with the caller's line and its own name", function()
    refusals.raises("calls_spec.lua:", function() ckpt.tensor("F32", { 1 }, "") end)
    refusals.raises("#2 to 'tensor' (table expected", function() ckpt.tensor("F32", 1) end)
  end)

  it("lists the options beside one that is unknown", function()
    refusals.raises('"keep_lats"; use any of: ', ckpt.Run, folder, { keep_lats = 1 })
  end)

  it("is cancelled by its progress function", function()
    local options = { progress = function() return false end }
    refusals.fails("cancelled", ckpt.save_file(state.model, folder .. "/a.safetensors", options))
    assert.same({}, disk.files(folder))
  end)

  it("raises what a callback raised, once libckpt has cleaned up", function()
    local thrown = {}
    local options = { progress = function() error(thrown) end }
    local _, caught = pcall(ckpt.save_file, state.model, folder .. "/a.safetensors", options)
    assert.equal(thrown, caught)
    options.progress = coroutine.yield
    refusals.raises("yield", coroutine.wrap(ckpt.save_file), state.model, folder .. "/a", options)
    assert.same({}, disk.files(folder))
  end)

  it("logs after the coroutine that opened the handle has gone", function()
    local run = coroutine.wrap(function() return assert(ckpt.Run(folder)) end)()
    collectgarbage()
    local levels = {}
    ckpt.set_logger(function(level) levels[level] = ckpt.load(ckpt.save { true })[1] end)
    coroutine.wrap(function() assert(run:save(1, state)) end)()
    assert.same({ info = true }, levels)
  end)

  it("outlasts a callback that closes its handle and drops its tensors", function()
    local run = assert(ckpt.Run(folder))
    local model = { weight = ckpt.tensor("U8", { 1 }, { 7 }) }
    local function progress()
      run:close()
      model.weight = nil
      collectgarbage()
    end
    local saved = assert(run:save(1, { model = model }, { progress = progress }))
    assert.equal(7, saved:load("model").weight[1])
    refusals.raises("closed ckpt.Run", run.latest, run)
  end)

  it("refuses what a finalizer brought back", function()
    local revived
    local function abandon()
      local held = { ckpt.tensor("F32", { 1 }), (assert(ckpt.Run(folder))) }
      local function revive() revived = held end
      if newproxy then
        getmetatable(newproxy(true)).__gc = revive
      else
        setmetatable({}, { __gc = revive })
      end
    end
    abandon()
    collectgarbage()
    collectgarbage()
    refusals.raises("closed", revived[1].totable, revived[1])
    refusals.raises("closed", revived[2].latest, revived[2])
  end)
end)
