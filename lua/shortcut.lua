-- The commonest operation is a few calls that all fit one budget. These functions admit them as
-- operation.lua would, without its bookkeeping. Each returns its ANSWER, or writes nothing and
-- returns nil. The formats are those of window.lua and sliding.lua. With a `life`, the calls are
-- the permits of a lease.

local now, strings, answers = ...

local ANSWER = '<dddddd'

local call, pack, read, format = redis.call, struct.pack, struct.unpack, string.format
local values, may_create

-- `start` is false for a counter, and otherwise the record's `pace`.
local function window(key, per, start, capacity, cost, calls, generation, life)
  local TAG, VALUE, SIZE = 0x0157, '>Hddddd', 42

  values = values or strings()
  local value, used, ends = values[key], calls * cost
  if not value then
    ends = (start == 0 and now - now % per or start or now) + per
    if now < ends - per or ends <= now then return end
  else
    if #value ~= SIZE then return end
    local tag, clock, pause, before
    tag, generation, clock, pause, before, ends = read(VALUE, value)
    local is_running = tag == TAG and pause == 0 and before > 0 and clock <= now and now < ends
    if not (is_running and generation + ends < 2 ^ 54) then return end
    used = used + before
  end
  if used > capacity then return end

  values[key] = pack(VALUE, TAG, generation, now, 0, used, ends)
  if value then
    -- A running window has its expiry, and setting one is the dearest part of SET.
    call('SETRANGE', KEYS[key], '0', values[key])
  else
    local kept = start and start > 0 and ends + per + per / 8 or ends -- see window.lua
    call('SET', KEYS[key], values[key], 'PXAT', format('%d', (kept + -kept % 1000) / 1000))
  end
  local retry_after = life or used + cost > capacity and ends - now or 0
  return pack(ANSWER, calls, used, ends - now, retry_after, generation, ends)
end

-- Admits one call to each running window from the key `first`, as far as each has room for two, and
-- returns how many it did. Making strings is most of a script's time, so the value is the answer.
-- Without runs, a batch over many keys costs Redis half as many instructions again.
local function run(first, last, capacity, cost)
  local TAG, VALUE, SIZE = 0x0157, '>Hddddd', 42

  values = values or strings()
  local names, count = KEYS, #answers
  for key = first, last do
    local value = values[key]
    if not value or #value ~= SIZE then return key - first end
    local tag, generation, clock, pause, used, ends = read(VALUE, value)
    if not (tag == TAG and pause == 0 and used > 0 and clock <= now and now < ends
      and generation + ends < 2 ^ 54 and used + cost + cost <= capacity) then
      return key - first
    end
    value = pack(VALUE, TAG, generation, now, 0, used + cost, ends)
    call('SETRANGE', names[key], '0', value)
    values[key], answers[count + 1], answers[count + 2], count = value, '      ', value, count + 2
  end
  return last - first + 1
end

-- Only where there is room for one call more, since a wait means reading further into the log.
local function sliding(key, per, slice, capacity, cost, calls, generation, life)
  local TAG, HEADER, HEADER_SIZE, ENTRY, ENTRY_SIZE = 0x0153, '>Hdddddd', 50, '>dd', 16

  local name, amount, spent_by, cutoff = KEYS[key], calls * cost, now + (life or 0), now - per
  local stamp = spent_by + -spent_by % slice
  local members = redis.pcall('ZRANGE', name, '0', '4')
  local header, used, newest, count, oldest = members[1], 0, 0, 0, 2
  if header then
    if #header ~= HEADER_SIZE then return end
    local tag, clock, pause
    tag, generation, clock, pause, used, newest, count = read(HEADER, header)
    local is_running = tag == TAG and pause == 0 and clock <= now and cutoff < newest
    if not (is_running and newest <= stamp and generation + used < 2 ^ 54) then return end

    local before = used
    for rank = 2, #members do
      if #members[rank] ~= ENTRY_SIZE then return end
      local stamped, permits = read(ENTRY, members[rank])
      if stamped > cutoff then break end
      oldest, used = rank + 1, used - permits
    end
    if not (oldest <= 5 and 0 < count and count <= used and used <= before) then return end
  elseif members.err then
    return
  end
  used = used + amount
  if used + cost > capacity then return end

  local ends = stamp + per
  if stamp == newest then
    -- The expiry follows the newest slice, so it stands.
    call('ZADD', name, '0', pack(HEADER, TAG, generation, now, 0, used, stamp, count + amount))
  else
    local expiry = format('%d', (ends + -ends % 1000) / 1000)
    local updated = pack(HEADER, TAG, generation, now, 0, used, stamp, amount)
    if header then
      call('ZADD', name, '0', updated, '0', pack(ENTRY, newest, count))
    else
      if not may_create then -- see `save` in sliding.lua
        may_create = call('ZADD', name, 'XX', '0', updated) and call('PEXPIREAT', name, expiry)
      end
      call('ZADD', name, '0', updated)
    end
    call('PEXPIREAT', name, expiry)
  end
  if header then call('ZREM', name, unpack(members, 1, oldest - 1)) end
  return pack(ANSWER, calls, used, ends - now, life or 0, generation, stamp)
end

return window, sliding, run
