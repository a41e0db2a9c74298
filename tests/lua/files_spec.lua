local ckpt = require "ckpt"
local disk = require "disk"
local refusals = require "refusals"
local fails, raises = refusals.fails, refusals.raises

local function vector(...)
  return ckpt.tensor("F32", { select("#", ...) }, { ... })
end

describe("files:", function()
  local folder, path

  before_each(function()
    folder = disk.new_folder()
    path = folder .. "/model.safetensors"
  end)

  after_each(function()
    disk.remove(folder)
  end)

  describe("saving and loading", function()
    it("reads what torch.save wrote", function()
      local samples = debug.getinfo(1, "S").source:match("^@(.*)/") .. "/../samples/files/"
      local expected = assert(ckpt.load_file(samples .. "torch_model.safetensors"))
      local loaded = assert(ckpt.load_file(samples .. "zip.pt"))
      assert.same(expected.part:totable(), loaded.part:totable())
    end)

    it("gives back tensors and nested values", function()
      local tensors = { w = vector(1, 2), more = { rate = 0.5, names = { "a" } } }
      assert.is_true(ckpt.save_file(tensors, path))
      local loaded = assert(ckpt.load_file(path))
      assert.same({ 1, 2 }, loaded.w:totable())
      assert.same({ rate = 0.5, names = { "a" } }, loaded.more)
    end)

    it("makes the same bytes in a string as in a file", function()
      local tensors, options = { a = vector(1), b = vector(2) }, { metadata = { x = "1", y = "2" } }
      assert(ckpt.save_file(tensors, path, options))
      assert.equal(disk.read(path), ckpt.save(tensors, options))
      assert.same({ 2 }, assert(ckpt.load(disk.read(path))).b:totable())
    end)

    it("writes shards past max_shard_size", function()
      local tensors = { a = vector(1, 2), b = vector(3, 4) }
      assert(ckpt.save_file(tensors, path, { max_shard_size = 8, durable = false }))
      assert.equal(3, #disk.files(folder))
      assert.same({ 3, 4 }, assert(ckpt.load_file(folder)).b:totable())
    end)

    it("stores a tied tensor once with dedupe", function()
      local tied = ckpt.tensor("U8", { 5000 })
      local tensors = { a = tied, b = tied }
      local deduped = ckpt.save(tensors, { dedupe = true })
      assert.equal(5000, #ckpt.save(tensors) - #deduped)
      assert.equal(tied, ckpt.load(deduped).b)
    end)

    it("gives each name that dedupe stored once its own memory", function()
      local tied = vector(1)
      assert(ckpt.save_file({ a = tied, b = tied }, path, { dedupe = true }))
      for _, loaded in ipairs { ckpt.load_file(path), (ckpt.safe_open(path):get_tensors()) } do
        loaded.a[1] = 2
        assert.equal(1, loaded.b[1])
      end
    end)

    it("refuses shards of no size", function()
      raises("more than 0 bytes", ckpt.save_file, {}, path, { max_shard_size = 0 })
      raises("max_shard_size", ckpt.Run, folder, { max_shard_size = -1 })
    end)

    it("names the tensor that has a flipped bit", function()
      assert(ckpt.save_file({ weight = vector(1, 2) }, path))
      assert.is_true(ckpt.verify(path))
      disk.flip_last_bit(path)
      assert.matches('"weight"', fails("damaged", ckpt.load_file(path)))
      fails("damaged", ckpt.load(disk.read(path)))
      fails("damaged", ckpt.verify(path))
      fails("damaged", ckpt.restore({ weight = vector(0, 0) }, path))
      local file = assert(ckpt.safe_open(path))
      fails("damaged", file:get_tensor("weight"))
      fails("damaged", file:get_tensors())
      fails("damaged", file:get_slice("weight"):read(1))
      assert.equal(1, assert(ckpt.load_file(path, { verify = false })).weight[1])
    end)

    it("does not vouch for a file without checksums", function()
      disk.write_foreign(path, '{"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}', 0, "x")
      assert.is_false(ckpt.verify(path))
    end)

    it("returns the failures of the system", function()
      assert.matches(path, fails("not_found", ckpt.load_file(path)), 1, true)
      fails("not_found", ckpt.safe_open(path))
      fails("not_found", ckpt.verify(path))
      fails("not_found", ckpt.save_file({ a = vector(1) }, folder .. "/no/such.safetensors"))
    end)

    it("raises on misuse, and writes nothing", function()
      raises("durabel", ckpt.save_file, {}, path, { durabel = false })
      raises("epoch", ckpt.save_file, {}, path, { metadata = { epoch = 3 } })
      raises("table expected", ckpt.save_file, vector(1), path)
      raises("durable", ckpt.save, {}, { durable = false })
      raises("dedupe", ckpt.load_file, path, { dedupe = true })
      assert.same({}, disk.files(folder))
    end)
  end)

  describe("safe_open", function()
    local file

    before_each(function()
      local grid = ckpt.tensor("U8", { 3, 4 }, string.char(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12))
      local tensors = { grid = grid, z = { vector(7) } }
      assert(ckpt.save_file(tensors, path, { metadata = { ["a\0b"] = "c\0d" } }))
      file = assert(ckpt.safe_open(path))
    end)

    it("lists names and metadata", function()
      assert.same({ "grid", "z.0" }, file:keys())
      assert.same({ "z.0", "grid" }, file:offset_keys())
      assert.same({ ["a\0b"] = "c\0d" }, file:metadata())
      assert.equal(('ckpt.File("%s")'):format(path), tostring(file))
    end)

    it("reads tensors that outlive it", function()
      local one, all, slice = file:get_tensor("z.0"), file:get_tensors(), file:get_slice("grid")
      fails("not_found", file:get_tensor("z"))
      fails("not_found", file:get_slice("z"))
      file:close()
      collectgarbage()
      assert.same({ { 7 }, { 7 } }, { one:totable(), all["z.0"]:totable() })
      raises("closed", file.keys, file)
      raises("closed", slice.read, slice)
    end)

    it("reads slices, counted from 1", function()
      local slice = assert(file:get_slice("grid"))
      assert.same({ "U8", { 3, 4 } }, { slice:get_dtype(), slice:get_shape() })
      assert.equal(file:get_tensor("grid"), slice:read())
      assert.same({ 5, 6, 7, 8 }, slice:read(2):totable())
      assert.same({ 4, 8, 12 }, slice:read({}, 4):totable())
      assert.same({ { 5, 8 }, { 9, 12 } }, slice:read({ 2 }, { 1, 4, 3 }):totable())
      assert.equal(12, slice:read(3, 4):totable())
      assert.same({ 0, 4 }, slice:read({ 4, 3 }):shape())
    end)

    it("refuses slices out of bounds", function()
      local slice = assert(file:get_slice("grid"))
      for _, range in ipairs { 0, 4, -1, { 0, 1 }, { 1, 4 }, { 3, 1 } } do
        raises("out of bounds", slice.read, slice, range)
      end
      raises("step", slice.read, slice, { 1, 2, 0 })
      raises("{first, last, step}", slice.read, slice, { first = 2 })
      raises("too many", slice.read, slice, 1, 1, 1)
    end)

    it("reads one row from past 4 GiB", function()
      local header = '{"big":{"dtype":"U8","shape":[1342177280,4],"data_offsets":[0,5368709120]}}'
      disk.write_foreign(path, header, 5368709116, "\1\2\3\4")
      local slice = assert(ckpt.safe_open(path)):get_slice("big")
      assert.same({ 1, 2, 3, 4 }, slice:read(1342177280):totable())
    end)
  end)

  describe("restore", function()
    before_each(function()
      assert(ckpt.save_file({ a = vector(1), b = vector(2) }, path))
    end)

    it("touches nothing if the names differ, unless it is not strict", function()
      local target = { a = vector(0), c = vector(9) }
      fails("mismatch", ckpt.restore(target, path))
      assert.equal(0, target.a[1])
      local report = assert(ckpt.restore(target, path, { strict = false }))
      assert.same({ { "a" }, { "b" } }, { report.loaded, report.unexpected })
      assert.same({ { "c" }, {}, {} }, { report.missing, report.skipped, report.resized })
      assert.same({ 1, 9 }, { target.a[1], target.c[1] })
    end)

    it("names both shapes when they differ", function()
      local message = fails("mismatch", ckpt.restore({ a = vector(0, 0), b = vector(0) }, path))
      assert.matches('"a".*%[1%].*%[2%]', message)
    end)

    it("refuses values that it could not fill", function()
      local cycle = {}
      cycle.again = cycle
      raises('number at "b"', ckpt.restore, { a = vector(0), b = 0 }, path)
      raises("contains itself", ckpt.restore, cycle, path)
    end)

    it("reaches an object whose state_dict gives copies", function()
      local model = {}
      function model.state_dict()
        return { a = vector(0), b = vector(0) }
      end
      function model:load_state_dict(tensors)
        self.b = tensors.b[1]
      end
      assert(ckpt.restore(model, path))
      assert.equal(2, model.b)
    end)

    it("reads an item of a checkpoint, given as an object or a path", function()
      local state = { model = { a = vector(3) }, ema = { a = vector(4) } }
      local saved = assert(ckpt.Run(folder .. "/run"):save(1, state))
      for _, source in ipairs { saved, saved.path } do
        local target = { a = vector(0) }
        assert(ckpt.restore(target, source))
        assert.equal(3, target.a[1])
        assert(ckpt.restore(target, source, { item = "ema" }))
        assert.equal(4, target.a[1])
      end
      raises("item", ckpt.restore, { a = vector(0) }, path, { item = "ema" })
    end)
  end)
end)
