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

  it("has the metadata of any way of saving", function()
    local metadata = { tracker_id = "a1b2", note = "na\195\175ve" }
    assert.same(metadata, assert(run:save(1, state_of(1), { metadata = metadata })).metadata)
    assert(run:save(2, state_of(2), { metadata = metadata, wait = false }))
    assert.same(metadata, run:latest().metadata)
    assert(run:stage(3, state_of(3), { metadata = metadata }, function() end))
    assert.same(metadata, assert(run:resume(state_of(0))).metadata)
    assert.same({}, assert(run:save(4, state_of(4))).metadata)
  end)

  it("has no metadata but short strings in UTF-8", function()
    local function save(metadata)
      return run:save(1, state_of(1), { metadata = metadata })
    end
    refusals.raises('the metadata "seed" must be a string', save, { seed = 7 })
    refusals.raises('the metadata "id" must be UTF-8', save, { id = "\255" })
    refusals.raises("the keys of metadata", save, { "first" })
    refusals.fails("limit", save { config = ("x"):rep(65536) })
    assert.is_false(run:latest())
  end)
end)
