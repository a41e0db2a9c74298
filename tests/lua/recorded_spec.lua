local ckpt = require "ckpt"
local disk = require "disk"
local refusals = require "refusals"

local function state_of(value)
  return { model = { w = ckpt.tensor("F32", { 1 }, { value }) } }
end

describe("what a checkpoint records", function()
  local folder, run

  before_each(function()
    folder = disk.new_folder()
    run = assert(ckpt.Run(folder .. "/run"))
  end)

  after_each(function()
    disk.remove(folder)
  end)

  it("has all of some late scores, or none", function()
    local checkpoint = assert(run:save(1, state_of(1)))
    refusals.raises("must be UTF-8", checkpoint.score, checkpoint, { a = 1, ["b\0"] = 2 })
    assert.same({}, checkpoint.metrics)
    assert.same({}, run:latest().metrics)
    assert(checkpoint:score { a = 1, b = 2 })
    assert.same({ a = 1, b = 2 }, checkpoint.metrics)
    assert.same({ a = 1, b = 2 }, run:latest().metrics)
  end)
end)
