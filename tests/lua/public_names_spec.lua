-- The names and parameters are a promise: public_names.txt may only gain them. They are read from
-- the annotations, which annotations_spec.lua compares with the module.
local here = debug.getinfo(1, "S").source:match("^@(.*)/")

local function annotated()
  local names, class = {}, nil
  for line in io.lines(here .. "/../../bindings/lua/ckpt.d.lua") do
    local declared, bases = line:match("^%-%-%-@class ([%w.]+)(.*)")
    local field = line:match("^%-%-%-@field ([%w_]+)")
    class = declared or class
    names[#names + 1] = declared and declared .. bases or field and class .. "." .. field
      or line:match("^function (.*) end$")
  end
  return names
end

it("the public names are those promised", function()
  local promised = {}
  for line in io.lines(here .. "/public_names.txt") do
    promised[#promised + 1] = line
  end
  assert.same(promised, annotated())
end)
