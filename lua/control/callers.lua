-- Counts, for each limit, the processes that have called it lately and have not exited.
--
-- CALLERS has three kinds of member, all at score 0, so that Redis loses them together:
--   p ID TIME LIMITS   a process, when it last registered, and the checksums of its limits' names
--   t TIME ID          the same, in the order in which they lapse
--   n TIME TOTALS      when the totals last changed, and each as CHECKSUM=COUNT
-- Every process counts for the limit `*`. One that has only just started counts for `?`.

local callers = {}

local function find(prefix)
  return call('ZRANGE', CALLERS, '[' .. prefix, '(' .. prefix .. '~', 'BYLEX', 'LIMIT', '0', '1')[1]
end

local function recount(gone, come)
  local old, counts, totals = find('n '), {}, {}
  for name, count in string.gmatch(old or '', '(%S+)=(%d+)') do counts[name] = tonumber(count) end
  for name in string.gmatch(gone, '%S+') do counts[name] = (counts[name] or 1) - 1 end
  for name in string.gmatch(come, '%S+') do counts[name] = (counts[name] or 0) + 1 end
  for name, count in pairs(counts) do
    if count > 0 then totals[#totals + 1] = name .. '=' .. count end
  end
  add(CALLERS, HISTORY, '0', 'n ' .. whole(stamp_news()) .. ' ' .. table.concat(totals, ' '))
  if old then call('ZREM', CALLERS, old) end
end

-- When the process registered, or 0; its limits; and its member.
function callers.registration(id)
  local member = find('p ' .. id .. ' ')
  local at, limits = string.match(member or '', '^p %S+ (%d+) (.*)')
  return tonumber(at) or 0, limits or '', member
end

-- Takes the process off the list, and returns its limits.
local function withdraw(id)
  local at, limits, member = callers.registration(id)
  if member then call('ZREM', CALLERS, member, 't ' .. whole(at) .. ' ' .. id) end
  return limits
end

-- With no limits, the process has exited.
function callers.register(id, limits)
  local before = withdraw(id)
  if limits ~= '' then
    local at = whole(now)
    add(CALLERS, HISTORY, '0', 'p ' .. id .. ' ' .. at .. ' ' .. limits, '0', 't ' .. at .. ' ' .. id)
  end
  if limits ~= before then recount(before, limits) end
end

function callers.forget_lapsed()
  local lapsed, gone = call('ZRANGE', CALLERS, '[t ', '(t ' .. whole(now - HISTORY), 'BYLEX',
    'LIMIT', '0', '4'), {}
  for index, member in ipairs(lapsed) do gone[index] = withdraw(string.match(member, '%S+$')) end
  remove(CALLERS, lapsed)
  if #gone > 0 then recount(table.concat(gone, ' '), '') end
end

function callers.totals_since(moment)
  local at, totals = string.match(find('n ') or '', '^n (%d+) (.*)')
  return at and tonumber(at) > moment and totals
end

