local ckpt = require "ckpt"
local disk = require "disk"
local refusals = require "refusals"

describe("a path", function()
  local state = { model = { w = ckpt.tensor("F32", { 2 }) } }
  local folder
  before_each(function() folder = disk.new_folder() end)
  after_each(function() disk.remove(folder) end)

  it("is no mangled URL, and has no ~ to expand", function()
    local run = assert(ckpt.Run(folder .. "/out"))
    for path, words in pairs { ["file:/b/r"] = "URL", ["~/r"] = "full path" } do
      refusals.raises(words, ckpt.Run, path)
      refusals.raises(words, ckpt.save_file, state.model, path)
      refusals.raises(words, ckpt.load_file, path)
      refusals.raises(words, run.resume, run, state, { fallback = path })
    end
  end)

  it("is shown without control characters, as are names", function()
    local odd, shown = "a\27[2J\n\194\155", "a\\x1b[2J\\x0a\\x9b"
    local run = assert(ckpt.Run(folder .. "/" .. odd, { metric = odd, mode = "min" }))
    local saved = assert(run:save(1, { model = { [odd] = state.model.w } },
      { metrics = { [odd] = 1 } }))
    local file = assert(ckpt.safe_open(saved.path .. "/model.safetensors"))
    local board = assert(ckpt.sweep(folder, { final = true, dry_run = true }))
    local message = refusals.fails("not_found", ckpt.load_file(folder .. "/no" .. odd))
    for _, value in ipairs { run, saved, file, file:get_slice(odd), board, message } do
      assert.matches(shown, tostring(value), 1, true)
      assert.is_nil(tostring(value):find("\27", 1, true))
    end
  end)
end)
