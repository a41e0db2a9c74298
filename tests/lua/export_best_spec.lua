local ckpt = require "ckpt"
local disk = require "disk"
local refusals = require "refusals"

local function state_of(value)
  return { model = { w = ckpt.tensor("F32", { 1 }, { value }) } }
end

describe("export_best", function()
  local folder, best

  before_each(function()
    folder = disk.new_folder()
    best = folder .. "/best"
  end)

  after_each(function()
    disk.remove(folder)
  end)

  local function exported_step()
    return tonumber(disk.read(best .. "/.ckpt-export.json"):match('"step": (%d+)'))
  end

  it("follows saves, and scores after the run is closed", function()
    local options = { metric = "loss", mode = "min", export_best = best }
    local run = assert(ckpt.Run(folder .. "/run", options))
    assert.matches('export_best = "' .. best .. '"', tostring(run), 1, true)
    assert(run:save(1, state_of(1), { metrics = { loss = 2 } }))
    assert.equal(1, exported_step())
    local second = assert(assert(run:save(2, state_of(2), { wait = false })):result())
    assert(run:close())
    assert(second:score { loss = 1 })
    assert.equal(2, exported_step())
  end)

  it("needs a metric", function()
    refusals.raises("no metric", ckpt.Run, folder .. "/run", { export_best = best })
  end)
end)
