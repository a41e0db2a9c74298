-- Restore rules, fallbacks, evaluation, averages, conversions and differences.
local ckpt = require "ckpt"
local disk = require "disk"
local refusals = require "refusals"
local fails, raises = refusals.fails, refusals.raises

local function vector(...)
  return ckpt.tensor("F32", { select("#", ...) }, { ... })
end

local function steps(checkpoints)
  local found = {}
  for i, checkpoint in ipairs(assert(checkpoints)) do
    found[i] = checkpoint.step
  end
  return found
end

local folder, warnings

local function saved(name, tensors)
  local path = ("%s/%s.safetensors"):format(folder, name)
  assert(ckpt.save_file(tensors, path, { durable = false }))
  return path
end

before_each(function()
  folder, warnings = disk.new_folder(), {}
  ckpt.set_logger(function(level, line)
    if level == "warning" then warnings[#warnings + 1] = line end
  end)
end)

after_each(function()
  ckpt.set_logger(nil)
  disk.remove(folder)
end)

describe("a restore's rules", function()
  it("rename, skip, resize and cast, and the report says so", function()
    local path = saved("a", { ["enc.w"] = vector(1), ["enc.emb"] = vector(2), head = vector(3) })
    local target = { e = { w = ckpt.tensor("F16", { 1 }), emb = vector(0, 9) }, head = vector(8) }
    local report = assert(ckpt.restore(target, path, {
      rename = { enc = "e" }, skip = { "head", "haed" }, resize = "*.emb",
    }))
    assert.same({ 1, { 2, 9 }, 8 }, { target.e.w[1], target.e.emb:totable(), target.head[1] })
    assert.same({ { "head" }, { "e.emb" } }, { report.skipped, report.resized })
    assert.same({ { "e.w" }, { "haed" } }, { report.cast, report.unmatched })
    assert.matches("haed", warnings[1])
    assert.matches("head", tostring(report))
  end)

  it("do not take an empty only for everything", function()
    local path, target = saved("a", { w = vector(1) }), { w = vector(0) }
    raises("only is empty", ckpt.restore, target, path, { only = {} })
    assert.equal(0, target.w[1])
  end)

  it("shrink only when asked, and cast unless told not to", function()
    local path, target = saved("a", { w = vector(1, 2) }), { w = vector(0) }
    fails("mismatch", ckpt.restore(target, path, { resize = "w" }))
    assert(ckpt.restore(target, path, { resize = "w", shrink = true }))
    assert.equal(1, target.w[1])
    fails("mismatch", ckpt.restore({ w = ckpt.tensor("F64", { 2 }) }, path, { cast = false }))
  end)

  it("count the rows of a remap from 1, and leave those that are false", function()
    local path, target = saved("a", { w = vector(1, 2, 3) }), { w = vector(0, 9, 0) }
    assert(ckpt.restore(target, path, { remap = { w = { 3, false, 1 } } }))
    assert.same({ 3, 9, 1 }, target.w:totable())
    for _, rows in ipairs { { 0, 1, 2 }, { -1, 1, 2 }, { 1, nil, 2 }, { 1, true, 2 } } do
      raises("integers from 1, or false", ckpt.restore, target, path, { remap = { w = rows } })
    end
  end)

  it("come from a file, which the options add to", function()
    local path, rules = saved("a", { a = vector(1), b = vector(2), c = vector(3) }), folder .. "/r"
    disk.write(rules, '{"skip": ["a"], "rename": {"c": "d"}}')
    local target = { d = vector(0) }
    fails("mismatch", ckpt.restore(target, path, { rules = rules }))
    assert(ckpt.restore(target, path, { rules = rules, skip = "b" }))
    assert.equal(3, target.d[1])
    fails("not_found", ckpt.restore(target, path, { rules = rules .. "x" }))
  end)

  it("raise if they have the wrong form", function()
    local path, target = saved("a", { w = vector(1) }), { w = vector(0) }
    raises("skip must list names", ckpt.restore, target, path, { skip = { 1 } })
    raises("keys of rename", ckpt.restore, target, path, { rename = { "a", "b" } })
    raises("rename must give", ckpt.restore, target, path, { rename = { a = true } })
    raises("a list of rows", ckpt.restore, target, path, { remap = { w = 1 } })
  end)
end)

describe("a fallback", function()
  local run, state

  before_each(function()
    run = assert(ckpt.Run(folder .. "/run"))
    state = { model = { w = vector(0, 9) }, optimizer = { m = vector(7) } }
  end)

  it("fills the model from the first that exists, until the run has a checkpoint", function()
    local first, second = saved("a", { w = vector(1) }), saved("b", { w = vector(2) })
    local options = { fallback = { folder .. "/absent", first, second }, resize = "w" }
    local start = assert(run:resume(state, options))
    assert.same({ 0, false, first }, { start.step, start.resumed, start.path })
    assert.same({ "w" }, start.report.resized)
    assert.same({ { 1, 9 }, 7 }, { state.model.w:totable(), state.optimizer.m[1] })

    state.model.w[1] = 5
    assert(run:save(3, state))
    assert.equal(3, assert(run:resume(state, options)).step)
    assert.equal(5, state.model.w[1])
  end)

  it("takes only the weights of another run's checkpoint", function()
    local other = assert(ckpt.Run(folder .. "/other"):save(8, {
      model = { w = vector(1, 2) }, optimizer = { m = vector(3) },
    }))
    local start = assert(run:resume(state, { fallback = other }))
    assert.same({ 0, other.path }, { start.step, start.path })
    assert.same({ 1, 7 }, { state.model.w[1], state.optimizer.m[1] })
    fails("not_found", run:resume(state, { fallback = other.path, item = "ema" }))
  end)

  it("that is damaged fails, and one that is absent gives a fresh start", function()
    local damaged, sound = saved("a", { w = vector(1, 2) }), saved("b", { w = vector(1, 2) })
    disk.flip_last_bit(damaged)
    fails("damaged", run:resume(state, { fallback = { damaged, sound } }))
    assert.same({ step = 0, resumed = false }, run:resume(state, { fallback = folder .. "/no" }))
    assert.matches("no fallback exists", warnings[1])
  end)

  it("behind a dangling link fails, as on a disk that is not mounted", function()
    disk.link("nowhere", folder .. "/models")
    fails("not_found", run:resume(state, { fallback = folder .. "/models/base" }))
  end)

  it("needs to know which item to fill", function()
    local options = { fallback = saved("a", { w = vector(1) }) }
    local net = { net = { w = vector(0) } }
    raises("weights", run.resume, run, net, options)
    assert(ckpt.Run(run.path, { weights = "net" }):resume(net, options))
    assert.equal(1, net.net.w[1])
  end)

  it("fills other weights from their namesake, or like the model if they are a copy", function()
    local other = assert(ckpt.Run(folder .. "/other"):save(1, {
      model = { w = vector(1, 2) }, model_ema = { w = vector(3, 4) },
    }))
    state.model_ema, state.model_copy = { w = vector(0, 0) }, { w = vector(0, 0) }
    state.model_critic = { w = vector(0) }
    assert(run:resume(state, { fallback = other.path }))
    assert.same({ 3, 1 }, { state.model_ema.w[1], state.model_copy.w[1] })
    assert.equal(0, state.model_critic.w[1])
    assert.matches("model_critic", warnings[1])
  end)

  it("is found under the name of its shards, and fails without one of them", function()
    local path, model = folder .. "/s.safetensors", { a = vector(1), b = vector(2) }
    assert(ckpt.save_file(model, path, { max_shard_size = 4 }))
    assert.equal(path, assert(run:resume({ model = model }, { fallback = path })).path)
    assert(os.remove(folder .. "/s-00002-of-00002.safetensors"))
    fails("damaged", run:resume({ model = model }, { fallback = path }))
  end)

  it("never touches weights that hold a number", function()
    local options = { fallback = saved("a", { w = vector(1) }) }
    state = { model = { w = vector(0), count = 1 } }
    raises('state.model holds a number at "count"', run.resume, run, state, options)
    assert.equal(0, state.model.w[1])

    state = { model = { w = vector(0) }, model_ema = state.model }
    assert(run:resume(state, options))
    assert.same({ 1, 0 }, { state.model.w[1], state.model_ema.w[1] })
    assert.matches("model_ema", warnings[1])
  end)

  it("hands the tensors to an object", function()
    local net = { w = vector(0) }
    function net.state_dict() return { w = vector(0) } end
    function net:load_state_dict(loaded) self.w = loaded.w end
    assert(run:resume({ model = net }, { fallback = saved("a", { w = vector(4) }) }))
    assert.equal(4, net.w[1])
  end)

  it("that is no source raises only when it is reached", function()
    assert(run:resume(state, { fallback = { saved("a", { w = vector(1, 2) }), false } }))
    raises("a path or a Checkpoint", run.resume, run, state, { fallback = { folder .. "/no", 5 } })
    raises("a path or a Checkpoint", run.resume, run, state, { fallback = true })
  end)

  it("is what the rules are for, so they raise without one", function()
    raises("fallback", run.resume, run, state, { skip = "w" })
  end)
end)

describe("a run of three checkpoints", function()
  local run

  local function loss(checkpoint)
    return math.abs(assert(checkpoint:load("model")).w[1] - 2.25)
  end

  before_each(function()
    run = assert(ckpt.Run(folder .. "/run", { metric = "loss", mode = "min" }))
    for step = 1, 3 do
      assert(run:save(step, { model = { w = vector(step), n = ckpt.tensor("I64", {}, step) } }))
    end
  end)

  it("evaluates each once, and ranks by the scores", function()
    assert(run:score(1, { loss = 5 }))
    assert.same({ [2] = { loss = 0.25 }, [3] = { loss = 0.75 } }, run:evaluate(loss))
    assert.same({}, run:evaluate(error))
    assert.same({ { 2, 3 }, { 3, 2, 1 } }, { steps(run:top(2)), steps(run:last(9)) })
    assert.equal(3, #assert(run:evaluate(function() return { f1 = 1 } end, { metric = "f1" })))
    assert.same({ loss = 0.75, f1 = 1 }, run:latest().metrics)
    raises("more than 0", run.top, run, 0)
  end)

  it("keeps the scores given before the function fails", function()
    raises("boom", run.evaluate, run, function(at) return at.step < 2 and 1 or error("boom") end)
    assert.same({ 1 }, steps(run:top(3)))
    assert.matches("why", fails("cancelled", run:evaluate(function() return nil, "why" end)))
    raises("must return a number", run.evaluate, run, function() end)
    local unranked = assert(ckpt.Run(folder .. "/unranked"))
    assert(unranked:save(1, { model = { w = vector(1) } }))
    raises("no metric", unranked.evaluate, unranked, loss)
  end)

  it("passes over checkpoints that are deleted while it evaluates", function()
    assert.same({ [3] = { loss = 0.75 } }, run:evaluate(function(checkpoint)
      assert(run:prune { keep_last = 1 })
      return loss(checkpoint)
    end))
  end)

  it("warns of scores that lack the metric", function()
    assert(run:evaluate(function() return { los = 1 } end))
    assert.matches('got no "loss"', warnings[1])
  end)

  it("is averaged, with the counter of the newest", function()
    local path = folder .. "/mean.safetensors"
    assert.equal(path, ckpt.average(run:last(2), path))
    local mean = assert(ckpt.load_file(path))
    assert.same({ 2.5, 3 }, { mean.w[1], mean.n:get() })

    local sources = { run.path .. "/checkpoint-1", run:latest() }
    assert(ckpt.average(sources, path, { weights = { 3, 1 }, dtype = "F16", item = "model" }))
    assert.equal(ckpt.tensor("F16", { 1 }, { 1.5 }), ckpt.load_file(path).w)
    raises("each of 2 sources", ckpt.average, sources, path, { weights = { 1 } })
    raises("a path or a Checkpoint", ckpt.average, { sources[1], nil, sources[2] }, path)
    fails("mismatch", ckpt.average({ sources[1], saved("b", { v = vector(1) }) }, path))
  end)
end)

it("convert writes what its rules keep", function()
  local source, path = saved("a", { a = vector(1), b = vector(2) }), folder .. "/b.safetensors"
  local options = { skip = "b", rename = { a = "c" }, dtype = "BF16" }
  local report = assert(ckpt.convert(source, path, options))
  assert.same({ { "c" }, { "b" } }, { report.loaded, report.skipped })
  assert.same({ c = ckpt.tensor("BF16", { 1 }, { 1 }) }, ckpt.load_file(path))
  fails("cancelled", ckpt.convert(source, path, { progress = function() return false end }))
  raises("resize", ckpt.convert, source, path, { resize = "a" })
end)

it("diff lists what was added, removed and changed", function()
  local a = saved("a", { same = vector(1), gone = vector(1), w = vector(1, 2, 3) })
  local b = saved("b", { same = vector(1), new = vector(1), w = vector(1, 2.5, 0 / 0) })
  local found = {}
  for _, difference in ipairs(assert(ckpt.diff(a, b))) do
    found[difference.name] = difference
  end
  assert.same({
    name = "w", change = "changed", largest = 0.5, differing = 2, nans_before = 0, nans_after = 1,
    dtype_before = "F32", dtype_after = "F32", shape_before = { 3 }, shape_after = { 3 },
  }, found.w)
  assert.same({ "removed", "added" }, { found.gone.change, found.new.change })
  assert.is_nil(found.new.shape_before or found.new.largest or found.new.differing or found.same)
  assert.same({}, ckpt.diff(a, a))
end)
