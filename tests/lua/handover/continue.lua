-- Checks the run that start.c began, and trains steps 4 to 6. It states no policy of its own.
local ckpt = require "ckpt"

local weights, moment = ckpt.tensor("F32", { 2, 3 }), ckpt.tensor("F64", { 2 })
local optimizer = { moments = { [0] = moment } }
local state = { model = { weights = weights }, optimizer = optimizer }

local run = assert(ckpt.Run("run"))
assert(assert(run:resume(state)).step == 3)
assert(assert(run:best()).metrics.loss == 2)
assert(weights == ckpt.tensor("F32", { 2, 3 }, { { 0.75, 1.75, 2.75 }, { 3.75, 4.75, 5.75 } }))
assert(moment[1] == 1 / 3 / 3 / 3 and moment[2] == -moment[1])
assert(#optimizer.betas == 2 and optimizer.betas[1] == 0.9 and optimizer.betas[2] == ckpt.none)
assert(tostring(optimizer.seed):match("^%d+") == "9223372036854775807")
assert(table.concat(optimizer.trained_by, " ") == "C")

table.insert(optimizer.trained_by, "Lua")
for step = 4, 6 do
  for i = 1, 2 do
    for j = 1, 3 do
      weights:set(i, j, weights:get(i, j) + 0.25)
    end
    moment[i] = moment[i] / 3
  end
  assert(run:save(step, state, { metrics = { loss = math.abs(step - 5) } }))
end
assert(run:prune())
