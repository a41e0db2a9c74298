local ckpt = require "ckpt"
local disk = require "disk"
local refusals = require "refusals"
local fails, raises = refusals.fails, refusals.raises

local function model(step)
  return { w = ckpt.tensor("F32", { 1 }, { step }) }
end

-- What Trainer leaves after evaluating and saving at steps 1, 2 and so on. `best` is a step.
local function write_trainer_run(path, losses, best)
  for step, loss in ipairs(losses) do
    local checkpoint = ("%s/checkpoint-%d/"):format(path, step)
    disk.make_folder(checkpoint)
    assert(ckpt.save_file(model(step), checkpoint .. "model.safetensors"))
    for _, name in ipairs { "config.json", "vocab.json", "optimizer.pt" } do
      disk.write(checkpoint .. name, "{}")
    end
    disk.write(checkpoint .. "trainer_state.json", ([[
      {"global_step": %d, "log_history": [{"step": %d, "eval_loss": %s}], "best_metric": %s,
       "best_model_checkpoint": "moved/checkpoint-%d", "trial_params": {"width": 8}}
    ]]):format(step, step, loss, losses[best], best))
  end
end

local function each(list, field)
  local values = {}
  for i, entry in ipairs(list) do
    values[i] = entry[field]
  end
  return values
end

local function exported_files(path)
  return (table.concat(disk.files(path), " "):gsub("^%.%S+ ", ""))
end

local folder, root

local function steps(name)
  return each(assert(assert(ckpt.Run(root .. name)):checkpoints()), "step")
end

before_each(function()
  folder = disk.new_folder()
  root = folder .. "/search/"
  write_trainer_run(root .. "run-0", { 0.9, 0.5, 0.6, 0.7 }, 2)
  write_trainer_run(root .. "run-1", { 0.25, 0.3 }, 1)
  write_trainer_run(root .. "run-2", { "NaN" }, 1)
  ckpt.set_logger(function() end)
end)

after_each(function()
  ckpt.set_logger(nil)
  disk.remove(folder)
end)

describe("another tool's run", function()
  it("is ranked by Trainer's best_metric, and exported without what is excluded", function()
    local run = assert(ckpt.Run(root .. "run-0", { mode = "min" }))
    local best = assert(run:best())
    assert.same({ 2, "trainer", 0.5 }, { best.step, best.layout, best.metrics.eval_loss })
    assert(run:export(folder .. "/a"))
    assert.equal("config.json model.safetensors vocab.json", exported_files(folder .. "/a"))
    assert(run:export(folder .. "/b", { exclude = "vocab*" }))
    assert(ckpt.convert(folder .. "/a", folder .. "/c", { exclude = { "vocab.json" } }))
    assert.equal("config.json model.safetensors", exported_files(folder .. "/b"))
    assert.equal("config.json model.safetensors", exported_files(folder .. "/c"))
  end)

  it("is pinned, scored, pruned and verified", function()
    local run = assert(ckpt.Run(root .. "run-0"))
    assert(run:pin(1))
    assert(run:score(3, { bleu = 31.2 }))
    assert(run:prune({ keep_best = 1, metric = "bleu", mode = "max" }))
    assert.same({ 1, 3, 4 }, steps("run-0"))
    assert.is_not_nil(ckpt.verify(run.path))
    disk.flip_last_bit(run.path .. "/checkpoint-3/model.safetensors")
    fails("damaged", ckpt.verify(run.path))
  end)

  it("is found by a prefix", function()
    for _, name in ipairs { "model_900", "model_1200" } do
      disk.make_folder(folder .. "/" .. name)
      disk.write(folder .. "/" .. name .. "/weights.bin", name)
    end
    local run = assert(ckpt.Run(folder, { prefix = "model_" }))
    assert.matches('prefix = "model_"', tostring(run))
    assert.same({ 1200, "plain" }, { run:latest().step, run:latest().layout })
  end)

  it("is found and pruned by an empty prefix", function()
    for _, name in ipairs { "0", "25", "50" } do
      disk.make_folder(folder .. "/" .. name)
      disk.write(folder .. "/" .. name .. "/weights.bin", name)
    end
    local run = assert(ckpt.Run(folder, { prefix = "" }))
    assert.equal(3, #run:checkpoints())
    assert(run:prune { keep_last = 2 })
    assert.equal(25, run:checkpoints()[1].step)
  end)
end)

describe("a sweep", function()
  it("keeps the best of both kinds of run, and exports the winner", function()
    local ours = assert(ckpt.Run(root .. "run-3"))
    local saved = assert(ours:save(7, { model = model(7) }, { metrics = { eval_loss = 0.4 } }))
    assert.equal("libckpt", saved.layout)
    local options = {
      metric = "eval_loss", mode = "min", keep_best = 2, final = true,
      export = folder .. "/best", exclude = "vocab*",
    }
    local board = assert(ckpt.sweep(root, options))
    assert.same({ "run-1", "run-3", "run-0", "run-2" }, each(board.trials, "name"))
    assert.same({ "ranked", "ranked", "ranked", "diverged" }, each(board.trials, "standing"))
    assert.same({ "eval_loss", "min", "written" }, { board.metric, board.mode, board.exported })
    assert.same({ {}, { 1 }, { 7 } }, { steps("run-0"), steps("run-1"), steps("run-3") })
    assert.equal("config.json model.safetensors", exported_files(folder .. "/best"))
    assert.matches("^ranked +0.25  run%-1: .*frees %d+ bytes$", tostring(board))

    local best = board.trials[1]
    assert.same({ 0.25, 1 }, { best.score, best.step })
    assert.matches('^{"width": ?8}$', best.parameters)
    assert.same({ "keep", "drop" }, each(best.verdicts, "action"))
    assert.equal("unchanged", assert(ckpt.sweep(root, options)).exported)
  end)

  it("gives a winner that outlives the leaderboard", function()
    local winner = assert(ckpt.sweep(root, { mode = "min", final = true, dry_run = true })).winner
    collectgarbage()
    assert.equal(1, assert(winner:load("model")).w[1])
    assert.same({ 1, 2 }, steps("run-1"))
  end)

  it("takes a margin of 0 for none", function()
    local function standings(skip_last)
      local options = {
        metric = "eval_loss", mode = "min", min_age = 0, skip_last = skip_last, dry_run = true,
      }
      return each(assert(ckpt.sweep(root, options)).trials, "standing")
    end
    assert.same({ "ranked", "live", "live" }, standings(nil))
    assert.same({ "ranked", "ranked", "diverged" }, standings(0))
    assert.is_nil(assert(ckpt.sweep(root, { mode = "min" })).winner)
  end)

  it("refuses numbers that would mean something else", function()
    for key, value in pairs { keep_best = 0, per_run = 0, skip_last = -1, min_age = -1 } do
      raises(key, ckpt.sweep, root, { mode = "min", final = true, [key] = value })
    end
    assert.same({ 1, 2, 3, 4 }, steps("run-0"))
  end)
end)
