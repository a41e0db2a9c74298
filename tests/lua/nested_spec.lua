local ckpt = require "ckpt"
local disk = require "disk"
local raises = require("refusals").raises

local function reloaded(value)
  return assert(ckpt.load(assert(ckpt.save(value))))
end

-- The stored tree, with single quotes.
local function tree_in(bytes)
  local tree = bytes:match('"ckpt.tree":"(.-})"')
  return tree and (tree:gsub('\\"', "'"))
end

local function range(count, scale)
  local numbers = {}
  for i = 1, count do numbers[i] = i * scale end
  return numbers
end

describe("a nested table", function()
  it("comes back equal", function()
    local state = {
      [0] = { ckpt.tensor("F32", { 2 }, { 1, 2 }), {}, ckpt.none, false },
      [-3] = { [1] = 0.1, [3] = -math.huge },
      ["a\0b"] = { "é\0", "\255\0", "\192\128", "" },
      large = { ckpt.integer "9007199254740993", ckpt.integer(("9"):rep(40)) },
      long = { range(100, 1), range(100, 0.5) },
    }
    assert.same(state, reloaded(state))
    assert.equal(-math.huge, 1 / reloaded({ -1 / math.huge })[1])
  end)

  it("keeps what only Python can write", function()
    local tree = "{'version':1,'nodes':[[null,'dict',8],['z','dict',2],[['2'],'none',null],"
      .. "[['1'],'float','4000000000000000'],['t','tuple',1],[null,'tensor','t.0','torch'],"
      .. "['l','list',0],['d','dict',0],['b','bytes','b'],['s','scalar','s'],"
      .. "[['18446744073709551616'],'int','-18446744073709551616'],['a','bool',true]]}"
    local header = ('{"__metadata__":{"ckpt.tree":"%s"},'):format(tree:gsub("'", '\\"'))
      .. '"b":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},'
      .. '"s":{"dtype":"I8","shape":[],"data_offsets":[1,2]},'
      .. '"t.0":{"dtype":"U8","shape":[1],"data_offsets":[2,3]}}'
    local length = string.char(#header % 256, math.floor(#header / 256), 0, 0, 0, 0, 0, 0)
    local state = assert(ckpt.load(length .. header .. "abc"))
    assert.same({ "a", 98, 2 }, { state.b, state.s:get(), state.z[1] })
    assert.equal(tree, tree_in(ckpt.save(state)))
  end)

  it("is a list if its keys are 1 to n, unless it is marked", function()
    assert.matches("'list',1", tree_in(ckpt.save { true }))
    assert.matches("%['1'%],'bool'", tree_in(ckpt.save(ckpt.mark({ true }, "dict"))))
    assert.matches("'tuple',0", tree_in(ckpt.save(ckpt.mark({}, "tuple"))))
    assert.same({ 1, x = 2 }, reloaded(ckpt.mark({ 1, x = 2 }, "list")))
    assert.is_nil(tree_in(ckpt.save { flat = ckpt.tensor("U8", { 1 }) }))
  end)

  it("packs a long list of numbers", function()
    assert.matches("'list','state'", tree_in(ckpt.save(range(64, 1))))
    assert.matches("'list',63", tree_in(ckpt.save(range(63, 1))))
  end)

  it("gives the same bytes in whatever order it was filled", function()
    local up, down = {}, {}
    for i = -20, 20 do
      up[i], up["k" .. i], down[-i], down["k" .. 0 - i] = i, i, 0 - i, 0 - i
    end
    assert.equal(ckpt.save(up), ckpt.save(down))
  end)

  it("names the path of what cannot be stored", function()
    local tensor = ckpt.tensor("F32", { 9 })
    local cycle = { a = tensor, b = {} }
    cycle.b[1] = cycle
    raises('["b"][1]: the state contains itself', ckpt.save, cycle)
    raises('["b"][2]: a function cannot', ckpt.save, { a = tensor, b = { "x", print } })
    raises('["b"]: a key must be', ckpt.save, { a = tensor, b = { [0.5] = 1 } })
    raises('["b"]: a key must be', ckpt.save, { a = tensor, b = { [true] = 1 } })
    raises("UTF-8", ckpt.save, { a = tensor, b = { ["\255"] = "x" } })
    local deep = {}
    for _ = 1, 500 do deep = { deep } end
    raises("nested over 100", ckpt.save, deep)
  end)
end)

describe("a resumed table", function()
  local function resume(live, saved)
    local folder = disk.new_folder()
    local run = assert(ckpt.Run(folder))
    assert(run:save(1, { item = saved }))
    assert(run:resume { item = live })
    disk.remove(folder)
  end

  it("is filled in place, and gains keys", function()
    local weight, inner = ckpt.tensor("F32", { 1 }), { own = 1 }
    local live = { weight = weight, inner = inner, list = { 1, 2, 3 }, log = { 1 }, name = "x" }
    local one = ckpt.tensor("F32", { 1 }, { 1 })
    resume(live, { weight = one, inner = { [0] = one }, list = { 9 }, log = {}, name = "\255" })
    assert.is_true(rawequal(weight, live.weight) and rawequal(inner, live.inner))
    assert.same(
      { weight = one, inner = { [0] = one, own = 1 }, list = { 9 }, log = {}, name = "\255" },
      live
    )
  end)

  it("stays in two places only if both were saved alike", function()
    local shared = {}
    local live = { shared, shared, shared }
    resume(live, { { 1 }, { 1 }, { 2 } })
    assert.same({ { 1 }, { 1 }, { 2 } }, live)
    assert.is_true(rawequal(live[1], live[2]))
  end)

  it("does not gain a large key twice", function()
    local live = { [ckpt.integer "18446744073709551615"] = 1 }
    resume(live, { [ckpt.integer "18446744073709551615"] = 2 })
    local key, value = next(live)
    assert.same({ 2 }, { value, next(live, key) })
  end)
end)
