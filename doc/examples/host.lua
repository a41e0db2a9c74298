-- Run by host.c, which owns the network. This script decides when to save, and what to keep.
local ckpt = require "ckpt"

local host, folder, last_step = ...
last_step = tonumber(last_step)

local state = {
  model = { input = host.input, hidden = host.hidden, output = host.output },
  optimizer = { mean = host.mean, variance = host.variance, step = host.step, rng = host.rng },
}
local run = assert(ckpt.Run(folder, {
  keep_last = 1, keep_best = 2, metric = "val_loss", mode = "min", save_every_steps = 100,
}))
local start = assert(run:resume(state)) -- This fills the host's own memory.
print(("starting from step %d"):format(start.step))

for step = start.step + 1, last_step do
  host.train_step()
  if run:should_save(step) or step == last_step then
    assert(run:save(step, state, { metrics = { val_loss = host.validation_loss() } }))
  end
end
