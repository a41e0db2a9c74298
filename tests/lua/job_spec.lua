local ckpt = require "ckpt"
local disk = require "disk"
local refusals = require "refusals"
local fails, raises = refusals.fails, refusals.raises

local SIZE = 4 * 1024 * 1024

local function state_of(letter)
  local list = {}
  for i = 1, 100 do list[i] = i end
  return {
    model = { w = ckpt.tensor("U8", { SIZE }, letter:rep(SIZE)) },
    stats = { list = list, raw = ("\255" .. letter):rep(100) },
  }
end

local function holds(checkpoint, letter)
  local expected = state_of(letter)
  assert.is_true(assert(checkpoint:load("model")).w == expected.model.w)
  assert.same(expected.stats, assert(checkpoint:load("stats")))
end

local function collect()
  for _ = 1, 3 do collectgarbage() end
end

describe("a background save", function()
  local folder, path, run, heard

  local function start_failing()
    assert(run:save(1, state_of("a"), { if_exists = "skip" }))
    return assert(run:save(1, state_of("b"), { wait = false }))
  end

  before_each(function()
    folder = disk.new_folder()
    path = folder .. "/run"
    run = assert(ckpt.Run(path))
    heard = {}
    ckpt.set_logger(function(level, line) heard[level] = line end)
  end)

  after_each(function()
    run:close()
    ckpt.set_logger(nil)
    disk.remove(folder)
  end)

  it("stores the values at the time of the call", function()
    local state = state_of("a")
    local job = assert(run:save(7, state, { wait = false, metrics = { loss = 2 } }))
    state.model.w[SIZE] = 0
    local checkpoint = assert(job:result())
    assert.same({ 7, 2, true }, { checkpoint.step, checkpoint.metrics.loss, job:done() })
    assert.equal("ckpt.Job(step 7, done)", tostring(job))
    holds(checkpoint, "a")
  end)

  it("without a copy lets the tensors change once they are captured", function()
    local state = state_of("a")
    local job = assert(run:save(1, state, { wait = false, copy = false }))
    job:wait_captured()
    state.model.w[SIZE] = 0
    holds(assert(job:result()), "a")
  end)

  it("outlives its tensors and its job, and commits in order", function()
    for step, letter in ipairs { "a", "b", "c" } do
      assert(run:save(step, state_of(letter), { wait = false, copy = false }))
      collect()
    end
    assert.is_true(run:wait())
    local found = assert(run:checkpoints())
    for step, letter in ipairs { "a", "b", "c" } do holds(found[step], letter) end
  end)

  it("is finished by the collection of its run", function()
    assert(assert(ckpt.Run(path)):save(1, state_of("a"), { wait = false, copy = false }))
    collect()
    holds(assert(run:latest()), "a")
  end)

  it("lets go of the tensors once they are captured", function()
    local watched = setmetatable({}, { __mode = "v" })
    local function start()
      local state = state_of("a")
      watched[1] = state.model.w
      return assert(run:save(1, state, { wait = false, copy = false }))
    end
    local job = start()
    collect()
    assert.is_not_nil(watched[1])
    job:wait_captured()
    collect()
    assert.is_nil(watched[1])
  end)

  it("has a result after its run is closed", function()
    local job = assert(run:save(1, state_of("a"), { wait = false, copy = false }))
    assert.is_true(run:close())
    assert.same({ true, true }, { job:done(), job:result() })
    holds(assert(ckpt.Checkpoint(path .. "/checkpoint-1")), "a")
  end)

  it("gives its failure to its job, and then not to the run", function()
    local job = start_failing()
    fails("exists", job:result())
    fails("exists", job:result())
    assert.is_true(run:wait())
  end)

  it("else gives it to the next save, wait or close, once", function()
    start_failing()
    fails("exists", run:save(2, state_of("c")))
    start_failing()
    fails("exists", run:wait())
    start_failing()
    fails("exists", run:close())
    assert.is_true(run:close())
    raises("closed", run.wait, run)
  end)

  it("else logs it when the run leaves its scope", function()
    local job = start_failing()
    debug.getmetatable(run).__close(run)
    assert.equal(fails("exists", job:result()), heard.warning)
  end)

  it("refuses misuse", function()
    raises("must be a boolean", run.save, run, 1, state_of("a"), { wait = 0 })
    raises("add wait = false", run.save, run, 1, state_of("a"), { copy = false })
    raises("unknown option", run.stage, run, 1, {}, { wait = false }, function() end)
    raises("ckpt.Job", assert(run:save(1, state_of("a"), { wait = false })).result, run)
  end)

  it("is compressed if its run says so, and resumes", function()
    local packed = assert(ckpt.Run(path, { compress = true }))
    assert(packed:save(1, state_of("a"), { wait = false }))
    assert(packed:close())
    local file = path .. "/checkpoint-1/model.ckptz"
    assert.is_true(#disk.read(file) < SIZE / 10)
    local state = state_of("b")
    holds(assert(run:resume(state)), "a")
    assert.is_true(state.model.w == assert(ckpt.load_file(file)).w)
  end)
end)
