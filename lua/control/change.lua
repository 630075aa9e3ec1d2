-- Sets or ends one override, and logs that.
--
-- ARGV   its IDENTITY; how long it lasts, or 0 to end it; what else its record says.
-- Reply  the revision; or 0, with nothing changed, if there are MAX_OVERRIDES already.

local MAX_OVERRIDES = 10000

local identity, span = ARGV[1], tonumber(ARGV[2])

local function is_full()
  return call('ZRANGE', OVERRIDES, whole(MAX_OVERRIDES - 1), whole(MAX_OVERRIDES - 1))[1]
end

local function forget_ended()
  local ended = {}
  for _, record in ipairs(call('ZRANGE', OVERRIDES, '0', '-1')) do
    if (tonumber(string.match(record, '\t(%d+)')) or 0) <= now then ended[#ended + 1] = record end
  end
  remove(OVERRIDES, ended)
end

local old = call('ZRANGE', OVERRIDES, '[' .. identity .. '\t', '(' .. identity .. '\n', 'BYLEX')
if span > 0 and #old == 0 and is_full() then
  forget_ended()
  if is_full() then return '0' end
end

local revision = whole(math.max(now, latest_revision() + 1))
local ends = whole(span > 0 and now + span or 0)
local record = table.concat({ identity, ends, revision, ARGV[3] }, '\t')
add(LOG, LONGEST, revision, record)
keep_last(LOG, MAX_LOG)
if span > 0 then add(OVERRIDES, LONGEST, '0', record) end
remove(OVERRIDES, old)
return revision
