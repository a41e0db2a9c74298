-- Runs with a store, and URLs in place of paths. The store is file://.
local ckpt = require "ckpt"
local disk = require "disk"
local refusals = require "refusals"

local function state_of(value)
  return { model = { w = ckpt.tensor("F32", { 1 }, { value }) } }
end

local function save_steps(run, count)
  for step = 1, count do
    assert(run:save(step, state_of(step), { files = { notes = { bytes = "mine" } } }))
  end
  return run
end

local function places(run)
  local found = {}
  for _, checkpoint in ipairs(assert(run:checkpoints())) do
    found[checkpoint.step] = { checkpoint.is_local, checkpoint.uploaded }
  end
  return found
end

describe("a store", function()
  local LOCAL, STORE, BOTH = { true, false }, { false, true }, { true, true }
  local cache = assert(os.getenv("CKPT_CACHE"), "set CKPT_CACHE, to spare your own cache")
  local folder, url

  before_each(function()
    folder = disk.new_folder()
    disk.make_folder(folder .. "/bucket")
    url = "file://" .. folder .. "/bucket/lr=0.1"
  end)

  after_each(function()
    ckpt.set_logger(nil)
    collectgarbage()
    disk.remove(folder)
  end)

  local function open(name, options)
    options = options or {}
    options.remote = url
    return assert(ckpt.Run(folder .. "/" .. name, options))
  end

  it("gets every save, for another folder to resume from", function()
    local run = save_steps(open("out", { keep_local = 1 }), 3)
    assert.matches('remote = "' .. url .. '", keep_local = 1', tostring(run), 1, true)
    assert.equal(url, run.remote)
    assert(run:wait())
    assert.same({ STORE, STORE, BOTH }, places(run))
    assert(run:close())

    local state = state_of(0)
    local found = assert(open("new"):resume(state))
    assert.same({ 3, 3, true }, { found.step, state.model.w[1], found.is_local })
  end)

  it("serves a checkpoint that it alone holds", function()
    assert(save_steps(open("out"), 1):close())
    local found = assert(open("new"):latest())
    assert.equal(1, assert(found:load("model")).w[1])
    assert.equal(1, found.path:find(url, 1, true))
    assert.equal("mine", disk.read(assert(found:file("notes")):sub(#"file://" + 1)))
    assert.equal(1, assert(ckpt.Checkpoint(url .. "/checkpoint-1")).step)
  end)

  it("has a save at once if the run is named by its URL", function()
    local run = assert(ckpt.Run(url))
    assert.same({ url, 'ckpt.Run("' .. url .. '")' }, { run.path, tostring(run) })
    assert.is_true(assert(run:save(1, state_of(1))).uploaded)
    assert.same({ STORE }, places(open("new")))
    assert(run:close())
    assert.is_not.same({}, disk.files(cache))
  end)

  it("holds files and exports", function()
    local file = url .. "/model.safetensors"
    assert(ckpt.save_file(state_of(7).model, file))
    assert.equal(7, assert(ckpt.load_file(file)).w[1])
    assert.is_true(ckpt.verify(file))
    refusals.fails("not_found", ckpt.load_file(url .. "/typo.safetensors"))

    local run, state = assert(ckpt.Run(folder .. "/out")), state_of(0)
    assert.equal(file, assert(run:resume(state, { fallback = file })).path)
    assert(run:save(1, state))
    assert.equal(url .. "/release", run:export(url .. "/release", { step = 1 }))
    assert.same({}, ckpt.diff(file, url .. "/release"))
  end)

  it("is filled by push, and fills a folder by pull", function()
    local plain = save_steps(assert(ckpt.Run(folder .. "/out")), 2)
    assert.same({ LOCAL, LOCAL }, places(plain))
    assert.is_nil(plain.remote)
    refusals.raises("remote", plain.push, plain)

    local run, copy, calls = open("out"), open("copy"), 0
    refusals.fails("cancelled", run:push { progress = function() return false end })
    assert.equal(2, run:push { progress = function() calls = calls + 1 end })
    assert.is_true(calls > 0)
    assert.equal(0, run:push())
    assert.equal(2, copy:pull())
    assert.same({ BOTH, BOTH }, places(copy))
  end)

  it("that fails is reported by wait and by close", function()
    local run = save_steps(open("out"), 1)
    assert(run:wait())
    ckpt.set_logger(function() end)
    disk.write(folder .. "/bucket/lr=0.1/checkpoint-2", "in the way")
    assert(assert(run:save(2, state_of(2), { wait = false })):result())
    for _, method in ipairs { "wait", "close" } do
      local result, message = run[method](run)
      assert.is_nil(result)
      assert.matches("lr=0.1/checkpoint-2", message, 1, true)
    end
    assert.same({ BOTH, LOCAL }, places(open("out")))
  end)

  it("gets the saves of a run that is only collected, and Lua is left alone", function()
    local logged = 0
    ckpt.set_logger(function() logged = logged + 1 end)
    local function train()
      local run = open("out")
      for step = 1, 3 do
        assert(run:save(step, state_of(step), { wait = false }))
      end
    end
    train()
    local before = logged
    collectgarbage()
    collectgarbage()
    assert.equal(before, logged)
    assert.same({ STORE, STORE, STORE }, places(open("new")))
  end)

  it("is named by a URL, and keeps 1 or more locally", function()
    refusals.raises("URL", ckpt.Run, folder .. "/out", { remote = folder .. "/bucket" })
    refusals.raises("keep_local", ckpt.Run, folder .. "/out", { remote = url, keep_local = 0 })
    refusals.raises("URL", ckpt.sweep, url)
  end)
end)
