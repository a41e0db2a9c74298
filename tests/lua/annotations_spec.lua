-- The annotations for the language server list the names that the module has, and no others.
local ckpt = require "ckpt"
local disk = require "disk"

local here = debug.getinfo(1, "S").source:match("^@(.*)/")

-- For each table that the annotations declare, the set of its fields and functions.
local function annotated()
  local classes, fields = {}, {}
  for line in io.lines(here .. "/../../bindings/lua/ckpt.d.lua") do
    local field, declared = line:match("^%-%-%-@field ([%w_]+)"), line:match("^local (%w+)")
    local class, method = line:match("^function (%w+)[.:]([%w_]+)")
    if line == "" then fields = {} end
    if field then fields[field] = true end
    if declared then classes[declared] = fields end
    if class then classes[class][method] = true end
  end
  return classes
end

local function public_names(...)
  local names = {}
  for _, members in ipairs { ... } do
    for name in pairs(members) do
      if name:match("^%a") then names[name] = true end
    end
  end
  return names
end

-- A userdata's methods are its __index, or that function's first upvalue.
local function methods(object)
  local index = debug.getmetatable(object).__index
  return type(index) == "table" and index or select(2, debug.getupvalue(index, 1))
end

local fields = debug.getfenv or debug.getuservalue

it("the annotations list the names of the module", function()
  local folder = disk.new_folder()
  finally(function() disk.remove(folder) end)
  local tensor = ckpt.tensor("F32", { 1 })
  local run = assert(ckpt.Run(folder .. "/run"))
  local checkpoint = assert(run:save(1, { model = { w = tensor } }, { metrics = { loss = 1 } }))
  local file = assert(ckpt.safe_open(checkpoint.path .. "/model.safetensors"))
  local board = assert(ckpt.sweep(folder, {
    metric = "loss", mode = "min", final = true, export = folder .. "/best",
  }))
  local job = assert(run:save(2, { model = { w = tensor } }, { wait = false }))
  assert(run:close())
  local stored = assert(ckpt.Run(folder .. "/new", { remote = "file://" .. folder .. "/store" }))

  assert.same(annotated(), {
    ckpt = public_names(ckpt),
    Leaderboard = public_names((fields(board))),
    Report = public_names((fields(assert(ckpt.restore({ w = tensor }, checkpoint))))),
    RunConstructor = public_names(ckpt.Run),
    Tensor = public_names(methods(tensor)),
    File = public_names(methods(file)),
    Job = public_names(methods(job)),
    Slice = public_names(methods(file:get_slice("w"))),
    Run = public_names(methods(run), (fields(stored))),
    Checkpoint = public_names(methods(checkpoint), (fields(checkpoint))),
  })
end)

-- The set of the fields of an annotated class, with those of its bases.
local function options_of(class, options)
  local inside = false
  for line in io.lines(here .. "/../../bindings/lua/ckpt.d.lua") do
    local declared, bases = line:match("^%-%-%-@class ckpt%.(%w+)(.*)")
    if declared then inside = declared == class end
    local field = inside and line:match("^%-%-%-@field ([%w_]+)")
    if field then options[field] = true end
    for base in (inside and bases or ""):gmatch("ckpt%.(%w+)") do options_of(base, options) end
  end
  return options
end

it("the annotations list the options that each call accepts", function()
  local folder = disk.new_folder()
  finally(function() disk.remove(folder) end)
  local run = assert(ckpt.Run(folder .. "/run"))
  local model, out = { w = ckpt.tensor("F32", { 1 }) }, folder .. "/out"
  local unknown = { unknown = true }
  local checkpoint = assert(run:save(1, { model = model }))
  local calls = {
    AverageOptions = function() return ckpt.average({ checkpoint }, out, unknown) end,
    BackgroundOptions = function() return run:save(2, { model = model }, unknown) end,
    ConvertOptions = function() return ckpt.convert(checkpoint, out, unknown) end,
    EnvOptions = function() return ckpt.Run.from_env(unknown) end,
    ExportOptions = function() return checkpoint:export(out, unknown) end,
    LoadOptions = function() return ckpt.load_file(out, unknown) end,
    Options = function() return run:wait(unknown) end,
    PruneOptions = function() return run:prune(unknown) end,
    RestoreOptions = function() return ckpt.restore(model, checkpoint, unknown) end,
    ResumeOptions = function() return run:resume({ model = model }, unknown) end,
    RunExportOptions = function() return run:export(out, unknown) end,
    RunOptions = function() return ckpt.Run(out, unknown) end,
    SaveFileOptions = function() return ckpt.save_file(model, out, unknown) end,
    SaveOptions = function() return run:stage(2, { model = model }, unknown, print) end,
    SourceOptions = function() return ckpt.diff(checkpoint, checkpoint, unknown) end,
    SweepOptions = function() return ckpt.sweep(folder, unknown) end,
  }
  for class, call in pairs(calls) do
    local _, message = pcall(function() assert(call()) end)
    local accepted = {}
    for option in tostring(message):match("use any of: (.*)"):gmatch("[%w_]+") do
      accepted[option] = true
    end
    assert.same({ [class] = accepted }, { [class] = options_of(class, {}) })
  end
end)
