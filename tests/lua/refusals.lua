-- The two ways in which a call says no.
local assert = require "luassert"

local refusals = {}

-- Takes the results of a call that must have failed with `code`, and gives its message.
function refusals.fails(code, ...)
  local result, message, actual = ...
  assert.same({ 3, code }, { select("#", ...), actual }, message)
  assert.is_nil(result)
  return message
end

function refusals.raises(text, call, ...)
  local ok, message = pcall(call, ...)
  assert.is_false(ok, "expected an error about " .. text)
  assert.matches(text, message, 1, true)
end

return refusals
