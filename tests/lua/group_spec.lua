local ckpt = require "ckpt"
local disk = require "disk"
local refusals = require "refusals"
local fails, raises = refusals.fails, refusals.raises

local here = debug.getinfo(1, "S").source:match("^@(.*)/")
local interpreter = jit and "luajit" or "lua" .. _VERSION:sub(-3)

local WHOLE = { { 1, -1 }, { 2, -2 }, { 3, -3 }, { 4, -4 }, { 5, -5 }, { 6, -6 } }

describe("a group of processes", function()
  local folder

  before_each(function() folder = disk.new_folder() end)
  after_each(function() disk.remove(folder) end)

  -- Runs `code` on each rank, and gives what each returned or raised, as text.
  local function launch(ranks, code)
    disk.write(folder .. "/script.lua", "local job, ckpt = ...\n" .. code)
    local pipes, processes, results = {}, {}, {}
    for pair = 0, ranks * ranks - 1 do
      pipes[pair + 1] = ("pipe-%d-%d"):format(math.floor(pair / ranks), pair % ranks)
    end
    disk.make_pipes(folder, pipes)
    for rank = 0, ranks - 1 do
      local command = "timeout 60 %s '%s/rank.lua' '%s' %d %d '%s/script.lua' 2>&1; echo $?"
      processes[rank + 1] = io.popen(command:format(interpreter, here, folder, rank, ranks, folder))
    end
    for number, process in ipairs(processes) do
      assert.equal("0\n", process:read("*a"))
      process:close()
      results[number] = disk.read(folder .. "/result-" .. number - 1)
    end
    return results
  end

  local function latest()
    return assert(ckpt.Run(folder .. "/run")):latest()
  end

  local SAVE = "return assert(job.open():save(1, (job.state(1)))).step"
  local RESUME = [[
    local state, rows = job.state(0)
    local found = assert(job.open():resume(state))
    assert(rows == select(2, job.state(state.stats.scale)))
    return found.step, state.stats.scale, state.data.position
  ]]

  it("saves blocks that one process reads whole", function()
    assert.same({ "1", "1", "1" }, launch(3, SAVE))
    assert.equal(3, latest().ranks)
    assert.same(WHOLE, assert(latest():load("model")).w:totable())
  end)

  it("resumes at any size, and a new rank keeps its own per-rank item", function()
    launch(3, SAVE)
    assert.same({ "1 1 1", "1 1 2", "1 1 3" }, launch(3, RESUME))
    assert.same({ "1 1 1", "1 1 2", "1 1 3", "1 1 0" }, launch(4, RESUME))
    assert.same({ "1 1 1" }, launch(1, RESUME))
  end)

  it("gives rank 0 the per-rank item of a single process", function()
    launch(1, SAVE)
    assert.same({ "1 1 1", "1 1 0" }, launch(2, RESUME))
  end)

  it("falls back together when one rank's file is damaged", function()
    launch(2, "local run = job.open(); for i = 1, 2 do assert(run:save(i, (job.state(i)))) end")
    disk.flip_last_bit(latest().path .. "/model.rank-00001.safetensors")
    assert.same({ "1 1 1", "1 1 2" }, launch(2, RESUME))
  end)

  it("stores a block once when the other ranks hold replicas", function()
    assert.same({ "1", "1" }, launch(2, [[
      local w = ckpt.block(ckpt.tensor("I8", { 1 }, { job.rank }), { 1 }, { 1 },
                           { replica = job.rank == 0 })
      return assert(job.open():save(1, { model = { w = w } })).step
    ]]))
    assert.equal(1, assert(latest():load("model")).w[1])
  end)

  it("ends a background save before it returns", function()
    assert.same({ "true 1", "true 1" }, launch(2, [[
      local run = job.open()
      local save = assert(run:save(1, (job.state(1)), { wait = false, copy = false }))
      return save:done(), assert(save:result()).step
    ]]))
  end)

  it("saves everywhere when one rank asks", function()
    assert.same({ "false true", "false true" }, launch(2, [[
      local run = job.open()
      local before = run:should_save(1)
      if job.rank == 1 then run:request_save() end
      return before, run:should_save(2)
    ]]))
  end)

  for mistake, call in pairs {
    ["a state that cannot be saved"] = "state.stats.f = wrong; return run:save(1, state)",
    ["an option of resume"] = "return run:resume(state, { step = wrong })",
    ["the function of stage"] = "return run:stage(1, state, function() assert(not wrong) end)",
    ["progress"] = "return run:save(1, state, { progress = function() assert(not wrong) end })",
  } do
    it("fails together, and goes on, after one rank's error in " .. mistake, function()
      local results = launch(2, ([[
        local run, state, wrong = job.open(), job.state(1), job.rank == 1 and print or nil
        local returned, result, message = pcall(function() %s end)
        assert(not (returned and result) and not run:latest())
        return assert(run:save(2, (job.state(2)))).step, message or result
      ]]):format(call))
      assert.matches("^2 .*rank 1: ", results[1])
      assert.matches("^2 ", results[2])
    end)
  end
end)

describe("a group's allgather", function()
  local folder

  before_each(function() folder = disk.new_folder() end)
  after_each(function() disk.remove(folder) end)

  local function save_with(allgather)
    local run = assert(ckpt.Run(folder, { group = { rank = 0, ranks = 2, allgather = allgather } }))
    return run:save(1, { model = { w = ckpt.tensor("F32", { 1 }) } })
  end

  it("fails the call by giving nil and a message", function()
    assert.matches("no route", fails("io", save_with(function() return nil, "no route" end)))
    assert.same({}, disk.files(folder))
  end)

  it("has its error raised once the call has ended", function()
    local thrown = {}
    assert.equal(thrown, select(2, pcall(save_with, function() error(thrown) end)))
    assert.same({}, disk.files(folder))
  end)

  it("must give one string of the same length for each rank", function()
    raises("all 2 ranks", save_with, function() end)
    raises("all 2 ranks", save_with, function(bytes) return { bytes } end)
    raises("all 2 ranks", save_with, function(bytes) return { bytes, bytes .. "." } end)
  end)

  it("is required, as is a rank within the group", function()
    raises("a group needs", ckpt.Run, folder, { group = { rank = 0, ranks = 2 } })
    raises("a group needs", ckpt.Run, folder, { group = { rank = 2, ranks = 2, allgather = next } })
  end)
end)

describe("a block", function()
  it("shares the elements of its tensor, and keeps them alive", function()
    local tensor = ckpt.tensor("I8", { 2 })
    local block = ckpt.block(tensor, { 4 }, { 3 })
    tensor[2] = 7
    tensor = nil -- luacheck: ignore
    collectgarbage()
    collectgarbage()
    assert.same({ 0, 7 }, block:totable())
  end)

  it("must lie within the whole, counting from 1", function()
    local tensor = ckpt.tensor("I8", { 2 })
    raises("1 or more", ckpt.block, tensor, { 4 }, { 0 })
    raises("each dimension", ckpt.block, tensor, { 4, 1 }, { 1 })
    raises("each dimension", ckpt.block, tensor, { 4 }, {})
    raises("block", ckpt.block, tensor, { 4 }, { 4 })
  end)
end)
