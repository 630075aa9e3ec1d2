-- Sets or ends one override, and logs that.
--
-- ARGV   its IDENTITY; how long it lasts, or 0 to end it; what else its record says; the rank from
--        which to look for overrides that have ended, if there is no room.
-- Reply  the revision. Or 0 if there is no room, and then the rank to look from next, if any.

-- Blocks have this much room, and so have all other overrides together.
local MAX_OVERRIDES, SWEEP = 10000, 64

local identity, span, rank = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[4])

-- Blocks sort first, so they are counted from the front and the others from the back.
local function is_full()
  local is_block = is_kind(identity, 'block')
  local at = whole(is_block and MAX_OVERRIDES - 1 or -MAX_OVERRIDES)
  local record = call('ZRANGE', OVERRIDES, at, at)[1]
  return record and is_kind(record, 'block') == is_block
end

-- Returns the rank to go on from, unless this was the last page.
local function forget_ended()
  local records, ended = call('ZRANGE', OVERRIDES, whole(rank), whole(rank + SWEEP - 1)), {}
  for _, record in ipairs(records) do
    if (tonumber(string.match(record, '\t(%d+)')) or 0) <= now then ended[#ended + 1] = record end
  end
  remove(OVERRIDES, ended)
  return #records == SWEEP and rank + SWEEP - #ended
end

local old = with_identity(identity)
if span > 0 and #old == 0 and is_full() then
  local next_rank = forget_ended()
  if is_full() then return next_rank and '0 ' .. whole(next_rank) or '0' end
end

local revision, record = log_change(identity, span > 0 and now + span or 0, ARGV[3])
if span > 0 then add(OVERRIDES, LONGEST, '0', record) end
remove(OVERRIDES, old)
return revision
