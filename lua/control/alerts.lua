-- The queue of alerts. ALERTS holds each by the time from which it may be offered. The next key
-- holds how many have been dropped and when the last was. Any further keys are markers.
--
-- ARGV   raise, and a line for each marker: when the level was reached, when its period ends, the
--            length of a counter's window or else 0, and the alert
--        take                    replies with the next alert, which is then held
--        hold, alerts in lines   goes on holding them
--        ack, an alert
--        status                  replies with the dropped alerts, when the last was, and the age of
--                                the alert that has waited longest

local MAX_ALERTS, HOLD = 100000, 10 * SECOND
-- A process may send its alerts late, after an outage.
local SLACK = 3600 * SECOND

local action, DROPPED = ARGV[1], KEYS[CONTROL_KEYS + 1]

local function dropped()
  local count, at = string.match(call('MGET', DROPPED)[1] or '', '^(%d+) (%d+)')
  return tonumber(count) or 0, tonumber(at) or 0
end

-- A marker holds the end of the period in which its level was raised. A counter whose usage is all
-- refunded opens a new window, and that counts as the same period until the first has ended.
local function is_new(marker, at, ends, per)
  local marked = tonumber(call('MGET', marker)[1] or '')
  if marked and (ends > marked and at < marked or ends <= marked and marked - ends < math.max(per, 1))
  then
    return false
  end
  if ends > (marked or 0) then
    call('SET', marker, whole(ends), 'PXAT', expiry(math.max(ends - now, 0) + SLACK))
  end
  return true
end

local function raise(lines)
  local index, members = CONTROL_KEYS + 1, {}
  for at, ends, per, alert in string.gmatch(lines, '(%d+) (%d+) (%d+) ([^\n]+)') do
    index = index + 1
    if is_new(KEYS[index], tonumber(at), tonumber(ends), tonumber(per)) then
      members[#members + 1] = whole(now + #members / 2 - 1000)
      members[#members + 1] = alert
    end
  end
  if #members == 0 then return end
  add(ALERTS, LONGEST, unpack(members))
  local excess = keep_last(ALERTS, MAX_ALERTS)
  if excess > 0 then
    call('SET', DROPPED, whole(dropped() + excess) .. ' ' .. whole(now), 'PXAT', expiry(LONGEST))
  end
end

-- A full Redis lets a script add only if it has removed first, and consuming is what makes room.
local function hold(lines)
  for alert in string.gmatch(lines, '[^\n]+') do
    if call('ZREM', ALERTS, alert) == 1 then add(ALERTS, LONGEST, whole(now + HOLD), alert) end
  end
  return lines
end

if action == 'raise' then
  raise(ARGV[2])
elseif action == 'take' then
  return hold(call('ZRANGE', ALERTS, '-inf', whole(now), 'BYSCORE', 'LIMIT', '0', '1')[1] or '')
elseif action == 'hold' then
  hold(ARGV[2])
elseif action == 'ack' then
  call('ZREM', ALERTS, ARGV[2])
else
  local count, at = dropped()
  local since_when = tonumber(call('ZRANGE', ALERTS, '0', '0', 'WITHSCORES')[2]) or now
  return string.format('%d %d %d', count, at, math.max(now - since_when, 0))
end
return ''
