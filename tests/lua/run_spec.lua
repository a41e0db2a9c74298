local ckpt = require "ckpt"
local disk = require "disk"
local refusals = require "refusals"
local fails, raises = refusals.fails, refusals.raises

local function state_of(value)
  return { model = { w = ckpt.tensor("F32", { 1 }, { value }) }, stats = { seen = value } }
end

local Counter = {}
Counter.__index = Counter

function Counter:state_dict()
  return { count = self.count }
end

function Counter:load_state_dict(saved)
  self.count = saved.count
end

local function counter(fields)
  return setmetatable(fields, Counter)
end

local function steps(run)
  local found = {}
  for i, checkpoint in ipairs(assert(run:checkpoints())) do
    found[i] = checkpoint.step
  end
  return found
end

local function save_losses(run, losses)
  for step, loss in ipairs(losses) do
    assert(run:save(step, state_of(step), { metrics = { loss = loss } }))
  end
  return run
end

describe("a run", function()
  local folder, path, run

  local function damage(step)
    disk.flip_last_bit(("%s/checkpoint-%d/model.safetensors"):format(path, step))
  end

  before_each(function()
    folder = disk.new_folder()
    path = folder .. "/run"
    run = assert(ckpt.Run(path, { metric = "loss", mode = "min" }))
    ckpt.set_logger(function() end)
  end)

  after_each(function()
    ckpt.set_logger(nil)
    disk.remove(folder)
  end)

  describe("that is opened", function()
    it("with a budget thins itself, and clears what was rewound when asked", function()
      raises("max_bytes", ckpt.Run, path, { max_bytes = 0 })
      local thin = ckpt.Run(path, { max_bytes = "30kB" })
      assert.matches("max_bytes = 30000", tostring(thin))
      for step = 1, 5 do
        assert(thin:save(step, state_of(step)))
      end
      assert.equal(3, #thin:checkpoints())
      assert(thin:save(4, state_of(9), { rewind = true, if_exists = "overwrite" }))
      local verdicts = assert(thin:prune { rewound = true, max_bytes = "off" })
      assert.equal("rewound", verdicts[#verdicts].reason)
      thin:close()
    end)

    it("refuses rules that would mean something else", function()
      raises("keep_lats", ckpt.Run, path, { keep_lats = 1 })
      for _, key in ipairs { "keep_last", "keep_best", "keep_every", "keep_hours", "keep_training",
                             "save_every_steps", "save_every_seconds" } do
        for _, value in ipairs { 0, -1, 0 / 0, "off", false } do
          raises(key, ckpt.Run, path, { [key] = value })
        end
        raises(key, run.prune, run, { [key] = 0 })
      end
      raises("keep_last", ckpt.Run, path, { keep_last = 1.5 })
      raises("mode", ckpt.Run, path, { keep_best = 1, metric = "loss" })
      raises("also", ckpt.Run, path, { also = { metric = "loss", mode = "min", keep_best = 1 } })
      raises("weights", ckpt.Run, path, { weights = { net = true } })
    end)

    it("shows its settings, even once it is closed", function()
      local saved = assert(run:save(1, state_of(1)))
      run:close()
      assert.equal(path, run.path)
      assert.equal(('ckpt.Run("%s", metric = "loss", mode = "min")'):format(path), tostring(run))
      raises("closed", run.latest, run)
      assert.same({ seen = 1 }, saved:load("stats"))
    end)

    it("lets the environment override its defaults", function()
      local defaults = '{ path = "default", keep_last = 2, keep_every = 9 }'
      local script = ('print(require("ckpt").Run.from_env(%s))'):format(defaults)
      local interpreter = rawget(_G, "jit") and "luajit" or "lua" .. _VERSION:sub(-3)
      local command = "CKPT_DIR='%s' CKPT_KEEP_LAST=5 %s -e '%s'"
      local pipe = assert(io.popen(command:format(path, interpreter, script)))
      assert.equal(('ckpt.Run("%s", keep_last = 5, keep_every = 9)'):format(path), pipe:read("*l"))
      pipe:close()
      assert.equal(path, assert(ckpt.Run.from_env { path = path }).path)
    end)

    it("has a save due by its cadence or on request", function()
      run = assert(ckpt.Run(path, { save_every_steps = 10 }))
      assert.same({ false, true }, { run:should_save(9), run:should_save(10) })
      run:request_save()
      assert.is_true(run:should_save(9))
    end)
  end)

  describe("that resumes", function()
    it("tells a fresh start from a failure", function()
      assert.same({ step = 0, resumed = false }, run:resume(state_of(0)))
      assert.same({ false, false, {} }, { run:latest(), run:best(), run:checkpoints() })
      assert.same({}, disk.files(folder))
      fails("not_found", run:resume(state_of(0), { step = 1 }))
      save_losses(run, { 1 })
      damage(1)
      fails("damaged", run:resume(state_of(0)))
    end)

    it("fills tensors in place, updates tables and loads objects", function()
      local saved = state_of(3)
      saved.stats.gained, saved.counter = { 1, 2 }, counter { count = 7 }
      assert(run:save(0, saved))
      local state = state_of(0)
      local w, stats = state.model.w, state.stats
      state.counter = counter {}
      local found = assert(run:resume(state))
      assert.same({ 0, true, 3, 7 }, { found.step, found.resumed, w[1], state.counter.count })
      assert.is_true(rawequal(w, state.model.w))
      assert.same({ seen = 3, gained = { 1, 2 } }, stats)
    end)

    it("takes the chosen step", function()
      save_losses(run, { 2, 1, 3 })
      for step, expected in pairs { [1] = 1, best = 2, latest = 3 } do
        local state = state_of(0)
        assert(run:resume(state, { step = step }))
        assert.equal(expected, state.stats.seen)
      end
      raises("step", run.resume, run, state_of(0), { step = -1 })
    end)

    it("passes over a flipped bit with a warning", function()
      save_losses(run, { 1, 2 })
      damage(2)
      local state, lines = state_of(0), {}
      ckpt.set_logger(function(level, message)
        lines[level] = message
      end)
      assert.equal(1, assert(run:resume(state)).step)
      assert.same({ 1, 1 }, { state.model.w[1], state.stats.seen })
      assert.matches("checkpoint%-2", lines.warning)
    end)

    it("needs every item that is not optional", function()
      save_losses(run, { 1 })
      local state = state_of(0)
      state.counter = counter { count = 5 }
      fails("mismatch", run:resume(state))
      assert.same({ 0, 0 }, { state.model.w[1], state.stats.seen })
      raises("conter", run.resume, run, state, { optional = { "conter" } })
      assert(run:resume(state, { optional = "counter" }))
      assert.same({ 1, 5 }, { state.stats.seen, state.counter.count })
    end)

    it("leaves tables alone if an object refuses its state", function()
      assert(run:save(1, { a = { seen = 1 }, b = counter { count = 1 }, c = { seen = 1 } }))
      local state = { a = {}, b = counter {}, c = {} }
      function state.b.load_state_dict()
        error("refused")
      end
      raises("refused", run.resume, run, state)
      function state.b.load_state_dict()
        return nil, "refused"
      end
      assert.equal("state.b: refused", fails("mismatch", run:resume(state)))
      assert.same({ {}, {} }, { state.a, state.c })
    end)
  end)

  describe("that saves", function()
    it("replaces or rewinds only when told to", function()
      save_losses(run, { 1, 2 })
      fails("exists", run:save(2, state_of(8)))
      assert.same({ seen = 2 }, run:save(2, state_of(8), { if_exists = "skip" }):load("stats"))
      assert.same({ seen = 8 }, run:save(2, state_of(8), { if_exists = "overwrite" }):load("stats"))
      assert.matches("rewind", fails("exists", run:save(0, state_of(0))))
      assert(run:save(0, state_of(0), { rewind = true }))
      assert.same({ 0 }, steps(run))
    end)

    it("raises on misuse, and writes nothing", function()
      local state = state_of(1)
      raises("step", run.save, run, -1, state)
      raises("step", run.save, run, 1.5, state)
      raises("loss", run.save, run, 1, state, { loss = 1 })
      raises("loss", run.save, run, 1, state, { metrics = { loss = "1" } })
      raises("if_exists", run.save, run, 1, state, { if_exists = "replace" })
      raises("files", run.save, run, 1, state, { files = { { bytes = "x" } } })
      raises("state.w", run.save, run, 1, state.model)
      raises("state.seen", run.save, run, 1, state.stats)
      raises("load_state_dict", run.save, run, 1, { a = { state_dict = Counter.state_dict } })
      raises("must give a table", run.save, run, 1, { a = counter { state_dict = function() end } })
      assert.same({}, disk.files(folder))
    end)

    it("attaches paths and bytes", function()
      local notes = folder .. "/notes.txt"
      disk.write(notes, "noted")
      local files = { notes, copy = notes, ["a/b"] = { bytes = "x\0y" } }
      local saved = assert(run:save(1, {}, { files = files }))
      assert.equal(3, #saved.files)
      assert.equal("noted", disk.read(saved:file("copy")))
      assert.equal("x\0y", disk.read(saved:file("a/b")))
      disk.flip_last_bit(saved:file("notes.txt"))
      fails("damaged", saved:file("notes.txt"))
      fails("exists", run:save(2, {}, { files = { notes, ["notes.txt"] = { bytes = "" } } }))
      fails("exists", run:save(2, {}, { files = { notes, folder .. "/./notes.txt" } }))
    end)

    it("commits what a stage function writes", function()
      local function write(staging)
        assert(ckpt.save_file(state_of(5).model, staging .. "/net.safetensors"))
        disk.write(staging .. "/samples.txt", "text")
      end
      assert.same({ "net" }, assert(run:stage(1, write)).items)
      local saved = assert(run:stage(2, state_of(2), { metrics = { loss = 1 } }, write))
      assert.same({ 3, { "samples.txt" }, 1 }, { #saved.items, saved.files, saved.metrics.loss })

      run = assert(ckpt.Run(path, { weights = { "net", "absent" } }))
      assert(assert(run:stage(3, { stats = {} }, write)):export(folder .. "/out"))
      assert.equal(5, assert(ckpt.load_file(folder .. "/out")).w[1])
    end)

    it("leaves nothing when a stage function gives up", function()
      local thrown, staged = {}, nil
      local _, caught = pcall(run.stage, run, 1, state_of(1), function(staging)
        staged = staging
        disk.write(staging .. "/half", "x")
        error(thrown)
      end)
      assert.equal(thrown, caught)
      assert.is_nil(io.open(staged))
      assert.matches("why", fails("cancelled", run:stage(1, function()
        return nil, "why"
      end)))
      assert.is_false(coroutine.resume(coroutine.create(run.stage), run, 1, coroutine.yield))
      assert.same({}, steps(run))
    end)

    it("survives being closed by a stage function", function()
      assert.equal(1, assert(run:stage(1, state_of(1), function()
        run:close()
        collectgarbage()
      end)).step)
    end)

    it("passes on the error of a state_dict", function()
      local state = state_of(1)
      state.z = counter { state_dict = function() error("broken") end }
      raises("broken", run.save, run, 1, state)
      assert.same({}, disk.files(folder))
    end)

    it("finishes a save whose logger raises", function()
      ckpt.set_logger(function()
        error("noisy")
      end)
      raises("noisy", run.save, run, 1, state_of(1))
      ckpt.set_logger(nil)
      assert.is_true(ckpt.verify(path))
    end)

    it("can be cancelled by its progress function", function()
      fails("cancelled", run:save(1, state_of(1), { progress = function() return false end }))
      assert.same({}, steps(run))
    end)
  end)

  describe("that prunes", function()
    it("keeps the best and the last, and the scores of all", function()
      run = ckpt.Run(path, { keep_last = 1, keep_best = 2, metric = "loss", mode = "min" })
      assert.same({ 1, 2, 5 }, steps(save_losses(run, { 0.1, 0.2, 0.3, 0.4, 0.5 })))
      local history = assert(run:history())
      local third = history[3]
      assert.same({ 5, 3, "loss", 0.3 }, { #history, third.step, third.metric, third.value })
    end)

    it("keeps the best of further rankings", function()
      run = ckpt.Run(path, { also = { { metric = "loss", mode = "max", keep_best = 1 } } })
      assert.same({ 2, 4 }, steps(save_losses(run, { 1, 9, 2, 3 })))
    end)

    it("never ranks NaN", function()
      assert.is_false(save_losses(run, { 0 / 0 }):best())
      assert(run:save(2, state_of(2), { metrics = { loss = 9 } }))
      assert.equal(2, run:best().step)
    end)

    it("obeys pins, overrides and dry runs", function()
      assert(save_losses(run, { 1, 2, 3 }):pin(1))
      local verdicts = assert(run:prune { keep_last = 1, dry_run = true })
      collectgarbage()
      assert.same({ "keep", "drop" }, { verdicts[1].action, verdicts[2].action })
      assert.same({ seen = 2 }, verdicts[2].checkpoint:load("stats"))
      assert.matches("pinned", verdicts[1].reason)
      assert.is_true(verdicts[2].bytes_freed > 0)
      assert(ckpt.Run(path, { keep_last = 1 }):prune { keep_last = "off", keep_hours = "off" })
      assert.same({ 1, 2, 3 }, steps(run))
      assert(run:unpin("best"))
      assert(run:prune { keep_last = 1 })
      assert.same({ 3 }, steps(run))
      fails("not_found", run:pin(1))
    end)

    it("lists only usable checkpoints", function()
      save_losses(run, { 1, 2 })
      disk.remove(path .. "/checkpoint-2/model.safetensors")
      assert.same({ 1 }, steps(run))
      fails("damaged", ckpt.Checkpoint(path .. "/checkpoint-2"))
    end)

    it("exports the best, by late scores too", function()
      local out = folder .. "/out"
      assert(save_losses(run, { 2, 3 }):score(2, { loss = 1 }))
      assert.equal(out, run:export(out, { dtype = "bfloat16" }))
      assert.equal(ckpt.tensor("BF16", { 1 }, { 2 }), ckpt.load_file(out).w)
      assert(run:export(out, { step = 1 }))
      assert.equal(1, ckpt.load_file(out).w[1])
      fails("exists", run:export(folder))
    end)
  end)

  describe("has checkpoints that", function()
    it("show their facts, and their own changes", function()
      local checkpoint = assert(ckpt.Checkpoint(save_losses(run, { 0.25 }):latest().path))
      assert.same({ { "model", "stats" }, {} }, { checkpoint.items, checkpoint.files })
      assert.same({ 1, false, false }, { checkpoint.step, checkpoint.pinned, checkpoint.resumed })
      assert.is_true(checkpoint.time > 0)
      assert(checkpoint:score { bleu = 31 })
      assert(checkpoint:pin())
      local shown = 'ckpt.Checkpoint("' .. path .. '/checkpoint-1", bleu = 31, loss = 0.25, pinned)'
      assert.same({ shown, shown }, { tostring(checkpoint), tostring(run:latest()) })
      fails("not_found", checkpoint:load("optimizer"))
    end)

    it("know when their step has been saved anew", function()
      local old = assert(run:save(1, state_of(1)))
      assert.is_true(old == run:checkpoints()[1])
      assert.is_false(old == run:save(1, state_of(2), { if_exists = "overwrite" }))
      fails("mismatch", old:score { loss = 1 })
      fails("mismatch", old:pin())
    end)
  end)
end)
