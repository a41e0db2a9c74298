-- Fits a small network to a sine wave. Killed and run again, it ends on the same bits.
-- Usage: lua train.lua FOLDER
local ckpt = require "ckpt"

local folder = assert(arg[1], "usage: lua train.lua FOLDER")
local UNITS, BATCH, STEPS = 16, 8, 2000

-- The state of math.random cannot be saved, so the loop has a generator of its own.
local rng = { seed = 2024 }
local function uniform()
  rng.seed = rng.seed * 16807 % 2147483647
  return 2 * rng.seed / 2147483647 - 1
end

local function layers()
  local function zeros() return ckpt.tensor("F32", { UNITS }) end
  return { input = zeros(), bias = zeros(), output = zeros() }
end

local model, velocity = layers(), layers()
for i = 1, UNITS do
  model.input[i], model.bias[i] = 3 * uniform(), 2 * uniform()
end

local function activation(i, x)
  return 1 - 2 / (math.exp(2 * (model.input[i] * x + model.bias[i])) + 1)
end

local function error_at(x)
  local y = 0
  for i = 1, UNITS do
    y = y + model.output[i] * activation(i, x)
  end
  return y - math.sin(2 * math.pi * x)
end

-- One step of gradient descent with momentum, on a random minibatch.
local function train_step()
  for _ = 1, BATCH do
    local x = uniform()
    local blame = error_at(x) / BATCH
    for i = 1, UNITS do
      local unit = activation(i, x)
      local inner = blame * model.output[i] * (1 - unit * unit)
      velocity.output[i] = velocity.output[i] + blame * unit
      velocity.input[i] = velocity.input[i] + inner * x
      velocity.bias[i] = velocity.bias[i] + inner
    end
  end
  for name, weights in pairs(model) do
    for i = 1, UNITS do
      weights[i] = weights[i] - 0.02 * velocity[name][i]
      velocity[name][i] = 0.9 * velocity[name][i]
    end
  end
end

local function validation_loss()
  local sum = 0
  for i = -50, 50 do
    sum = sum + error_at(i / 50) ^ 2
  end
  return sum / 101
end

local state = { model = model, optimizer = velocity, rng = rng }
local run = assert(ckpt.Run(folder, {
  keep_last = 2, keep_best = 3, metric = "val_loss", mode = "min", save_every_steps = 200,
}))
local start = assert(run:resume(state))
print(("starting from step %d"):format(start.step))

for step = start.step + 1, STEPS do
  train_step()
  if run:should_save(step) or step == STEPS then
    local loss = validation_loss()
    assert(run:save(step, state, { metrics = { val_loss = loss } }))
    print(("saved step %d, val_loss %.4f"):format(step, loss))
  end
end
assert(run:export(folder .. "-best"))
