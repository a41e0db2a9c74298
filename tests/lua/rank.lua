-- One rank of a job, as a process: rank.lua FOLDER RANK RANKS SCRIPT. The script gets `job`.
local folder, rank, ranks, script = arg[1], tonumber(arg[2]), tonumber(arg[3]), arg[4]
local ckpt = require "ckpt"

-- Each ordered pair of ranks has a named pipe. Opening one waits for its other end, so all ranks go
-- through them in the same order.
local outgoing, incoming = {}, {}
for from = 0, ranks - 1 do
  for to = 0, ranks - 1 do
    local pipe = ("%s/pipe-%d-%d"):format(folder, from, to)
    if from ~= to and from == rank then outgoing[to] = assert(io.open(pipe, "wb")) end
    if from ~= to and to == rank then incoming[from] = assert(io.open(pipe, "rb")) end
  end
end

local job = { rank = rank, ranks = ranks, path = folder .. "/run" }

function job.allgather(bytes)
  for _, pipe in pairs(outgoing) do
    pipe:write(bytes)
    pipe:flush()
  end
  local all = { [rank + 1] = bytes }
  for from, pipe in pairs(incoming) do
    all[from + 1] = pipe:read(#bytes)
    if not all[from + 1] then return nil, "rank " .. from .. " is gone" end
  end
  return all
end

function job.open(options)
  options = options or {}
  options.group = { rank = rank, ranks = ranks, allgather = job.allgather }
  options.per_rank = { "data" }
  return assert(ckpt.Run(job.path, options))
end

-- This rank's rows of a 6 x 2 matrix, whose row r holds r * scale and its negative.
function job.state(scale)
  local first = math.floor(6 * rank / ranks) + 1
  local count = math.floor(6 * (rank + 1) / ranks) + 1 - first
  local rows = ckpt.tensor("I32", { count, 2 })
  for row = 1, count do
    rows:set(row, 1, (first + row - 1) * scale)
    rows:set(row, 2, -(first + row - 1) * scale)
  end
  return {
    model = { w = ckpt.block(rows, { 6, 2 }, { first, 1 }) },
    stats = { scale = scale },
    data = { position = (rank + 1) * scale },
  }, rows
end

ckpt.set_logger(function() end)
local results = { select(2, pcall(assert(loadfile(script)), job, ckpt)) }
for i = 1, 3 do results[i] = results[i] ~= nil and tostring(results[i]) or nil end
local file = assert(io.open(folder .. "/result-" .. rank, "w"))
file:write(table.concat(results, " "))
file:close()
