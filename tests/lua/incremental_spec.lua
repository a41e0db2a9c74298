local ckpt = require "ckpt"
local disk = require "disk"
local refusals = require "refusals"

describe("an incremental run", function()
  local folder, run, model

  before_each(function()
    folder = disk.new_folder()
    run = assert(ckpt.Run(folder, { incremental = true }))
    model = { base = ckpt.tensor("U8", { 4096 }):freeze(), head = ckpt.tensor("F32", { 2 }) }
  end)

  after_each(function()
    run:close()
    disk.remove(folder)
  end)

  local function shard_of(step, tensor)
    return disk.shard_of(folder .. "/checkpoint-" .. step, tensor)
  end

  it("says that it is one", function()
    assert.equal(('ckpt.Run("%s", incremental = true)'):format(folder), tostring(run))
    assert.equal(tostring(run), tostring(ckpt.Run.from_env { path = folder, incremental = true }))
    refusals.raises("incremental", ckpt.Run, folder, { incremental = "yes" })
  end)

  for name, options in pairs {
    waits = {}, copies = { wait = false }, borrows = { wait = false, copy = false },
  } do
    it("keeps the frozen shard until one bit changes, in a save that " .. name, function()
      for step = 1, 3 do
        model.head[1] = step
        model.base[4096] = step == 3 and 1 or 0
        assert(run:save(step, { model = model, seen = { step = step } }, options))
        assert(run:wait())
      end
      assert.equal(disk.read(shard_of(1, "base")), disk.read(shard_of(2, "base")))
      for _, saved in ipairs(run:checkpoints()) do
        local loaded = assert(saved:load("model"))
        assert.equal(saved.step, loaded.head[1])
        assert.equal(saved.step == 3 and 1 or 0, loaded.base[4096])
      end
    end)
  end

  it("keeps the mark through a resume, until it is taken off", function()
    assert(run:save(1, { model = model }))
    assert(run:resume { model = model })
    assert(run:save(2, { model = model }))
    assert.are_not.equal(shard_of(2, "base"), shard_of(2, "head"))
    model.base:freeze(false)
    assert(run:save(3, { model = model }))
    assert.is_string(disk.read(folder .. "/checkpoint-3/model.safetensors"))
    refusals.raises("boolean", model.base.freeze, model.base, 0)
  end)
end)
