-- Files and folders for the specs.
local disk = {}

-- The other programs are not built for a sanitizer that the interpreter may run under.
local function shell(command)
  local pipe = assert(io.popen("unset LD_PRELOAD; " .. command))
  local output = pipe:read("*a")
  pipe:close()
  return output
end

function disk.new_folder()
  return (shell("cd \"$(mktemp -d)\" && pwd -P"):gsub("\n$", ""))
end

function disk.make_folder(path)
  shell(("mkdir -p '%s'"):format(path))
end

function disk.make_pipes(folder, names)
  shell(("cd '%s' && rm -f %s && mkfifo %s"):format(folder, table.concat(names, " "),
                                                    table.concat(names, " ")))
end

function disk.link(target, path)
  shell(("ln -s '%s' '%s'"):format(target, path))
end

function disk.remove(path)
  shell(("rm -rf '%s'"):format(path))
end

-- Every file under `folder`, sorted.
function disk.files(folder)
  local names = {}
  local listing = shell(("cd '%s' && find . -type f | LC_ALL=C sort"):format(folder))
  for name in listing:gmatch("%./([^\n]+)") do
    names[#names + 1] = name
  end
  return names
end

-- The path of the file that an index gives a tensor of the item "model".
function disk.shard_of(checkpoint, tensor)
  local index = disk.read(checkpoint .. "/model.safetensors.index.json")
  return checkpoint .. "/" .. index:match('"' .. tensor .. '":%s*"(.-)"')
end

function disk.read(path)
  local file = assert(io.open(path, "rb"))
  local bytes = file:read("*a")
  file:close()
  return bytes
end

function disk.write(path, bytes)
  local file = assert(io.open(path, "wb"))
  assert(file:write(bytes))
  assert(file:close())
end

function disk.flip_last_bit(path)
  local bytes = disk.read(path)
  local last = bytes:byte(-1)
  disk.write(path, bytes:sub(1, -2) .. string.char(last % 2 == 0 and last + 1 or last - 1))
end

-- A file as another library writes it. `tail` goes `offset` bytes into the data, after a hole.
function disk.write_foreign(path, header, offset, tail)
  local file = assert(io.open(path, "wb"))
  assert(file:write(string.char(#header, 0, 0, 0, 0, 0, 0, 0), header))
  assert(file:seek("cur", offset))
  assert(file:write(tail))
  assert(file:close())
end

return disk
