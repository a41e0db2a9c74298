-- Plays a script of test_scenarios.py in Lua. Usage: driver.lua MODULE_FOLDER SCRIPT RANK RANKS
package.cpath = arg[1] .. "/?.so"
local ckpt = require "ckpt"
local rank, ranks = tonumber(arg[3]), tonumber(arg[4])
local run
local state, commands = {}, {}

local function split(text, pattern)
  local parts = {}
  for part in text:gmatch(pattern) do parts[#parts + 1] = part end
  return parts
end

local function list_of(text)
  return text and split(text, "[^,]+")
end

local function sorted_keys(map)
  local keys = {}
  for key in pairs(map) do keys[#keys + 1] = key end
  table.sort(keys)
  return keys
end

local function check(result, _, code)
  return result or error({ code = code })
end

local function allgather(mine)
  print("allgather " .. mine:gsub(".", function(byte) return ("%02x"):format(byte:byte()) end))
  local bytes = io.read():gsub("..", function(hex) return string.char(tonumber(hex, 16)) end)
  local all = {}
  for i = 1, ranks do all[i] = bytes:sub((i - 1) * #mine + 1, i * #mine) end
  return all
end

function commands.open(words, options)
  options.weights = list_of(options.weights)
  options.per_rank = list_of(options.per_rank)
  options.group = { rank = rank, ranks = ranks, allgather = allgather }
  run = check(ckpt.Run(words[1], options))
end

function commands.item(words)
  local w = ckpt.tensor("F32", { tonumber(words[2]) })
  for i = 1, tonumber(words[2]) do w[i] = tonumber(words[3]) end
  state[words[1]] = { w = w }
end

function commands.save(words, metrics)
  check(run:save(tonumber(words[1]), state, { metrics = metrics }))
end

function commands.resume(_, options)
  options.fallback = list_of(options.fallback)
  local found = check(run:resume(state, options))
  if found.resumed then
    print("resumed " .. found.step)
  elseif found.path then
    print(("fallback %s, %d loaded"):format(found.path, #found.report.loaded))
  else
    print("fresh")
  end
end

function commands.evaluate(_, options)
  local function judge(checkpoint)
    if checkpoint.step == options.prune_at then check(run:prune { keep_last = 1 }) end
    local item = checkpoint.step == options.fail_at and "absent" or "model"
    local value = check(checkpoint:load(item)).w[1]
    return options.as and { [options.as] = value } or value
  end
  local scores = check(run:evaluate(judge, { metric = options.metric }))
  print("scored " .. table.concat(sorted_keys(scores), " "))
end

function commands.export(words)
  check(run:export(words[1], { step = "latest" }))
end

function commands.show()
  for _, name in ipairs(sorted_keys(state)) do
    local line = name
    for _, value in ipairs(state[name].w:totable()) do line = line .. (" %g"):format(value) end
    print(line)
  end
end

function commands.list()
  for _, checkpoint in ipairs(check(run:checkpoints())) do
    local line = "step " .. checkpoint.step
    for _, name in ipairs(sorted_keys(checkpoint.metrics)) do
      line = line .. (" %s=%g"):format(name, checkpoint.metrics[name])
    end
    print(line)
  end
end

function commands.best()
  print("best " .. check(run:best()).step)
end

function commands.sh(words)
  local result = os.execute(table.concat(words, " "))
  assert(result == true or result == 0)
end

local function play(line)
  local words, options = split(line, "%S+"), {}
  local command = table.remove(words, 1)
  for key, value in line:gmatch("(%S+)=(%S*)") do options[key] = tonumber(value) or value end
  local succeeded, failure = pcall(commands[command], words, options)
  if succeeded then return end
  if type(failure) == "string" then io.stderr:write(failure, "\n") end
  -- The module raises a message for what C calls invalid, and returns a code for the rest.
  print("error " .. (failure.code or "invalid"))
end

io.stdout:setvbuf("line")
ckpt.set_logger(function(level, message)
  if level == "warning" then print("warning: " .. message) end
end)
for line in io.lines(arg[2]) do
  print("> " .. line)
  play(line)
end
