-- Decides a batch of operations, in order, at one reading of the clock. See formats.lua.
--
-- Redis runs a script from its top each time, and making functions and tables is most of what a lone
-- call would cost. So this loop makes none while the records are the commonest: calls or a lease that
-- fit one window or log. It admits those as operation.lua would, and hands any other on untouched.

local TAKE, LEASE, REPORT = 1, 4, 5
local FIXED_WINDOW, SLIDING, SLOTS, WAITS = 2, 3, 5, 8

local call, pack, read, keys = redis.call, struct.pack, struct.unpack, KEYS

local time = call('TIME')
local now = time[1] * 1000000 + time[2]

local request, answers = ARGV[1], {}
local generation, offset = read('<d', request)
-- The value of each key. MGET reads a key of another type as missing, and SET then replaces it.
local values
local strings, decide, slots, load_slots, may_create

while offset <= #request do
  local action, more, first, code, flags, alike, per, pace, capacity, cost, calls, following =
    read(RECORD, request, offset)
  generation = generation + 1

  if flags == WAITS then
    -- Where nobody waits, a first try is an ordinary call.
    local queue_key, ticket, _, _, _, after = read('<HdddB', request, following)
    values = values or call('MGET', unpack(keys))
    if ticket == 0 and not values[queue_key] then flags, following = 0, after end
  end

  local is_plain = action == TAKE and more + flags == 0 and cost > 0
  local amount, spent_by, before = is_plain and calls * cost, now, #answers
  if action == LEASE and flags < 2 and cost >= 2 then
    -- Within the first 32nd of the budget, a lease is granted as it was asked for.
    amount, spent_by, capacity, cost = cost, now + calls, capacity / 32, 1
  end
  local count = before

  if amount and code <= FIXED_WINDOW then
    values = values or call('MGET', unpack(keys))
    for key = first, first + alike do
      local value = values[key]
      if value then
        if #value ~= WINDOW_SIZE then break end
        local tag, own, clock, pause, used, ends = read(WINDOW, value)
        if not (tag == WINDOW_TAG and pause == 0 and used > 0 and clock <= now and now < ends
          and own + ends < 2 ^ 54 and used + amount <= capacity) then break end
        value = pack(WINDOW, tag, own, now, 0, used + amount, ends)
        -- A running window has its expiry, and setting one is the dearest part of SET.
        call('SETRANGE', keys[key], '0', value)
      else
        local ends = (code < FIXED_WINDOW and now or pace > 0 and pace or now - now % per) + per
        if now < ends - per or ends <= now or amount > capacity then break end
        local kept = pace > 0 and ends + per + per / 8 or ends -- see window.lua
        value = pack(WINDOW, WINDOW_TAG, generation, now, 0, amount, ends)
        call('SET', keys[key], value, 'PXAT', string.format('%d', (kept + -kept % 1000) / 1000))
      end
      if #request < following and count == 0 then return value end
      count = count + 1
      values[key], answers[count] = value, value
    end
  elseif amount and code == SLIDING then
    local stamp, cutoff, expiry = spent_by + -spent_by % pace, now - per
    for key = first, first + alike do
      local name = keys[key]
      local members = redis.pcall('ZRANGE', name, '0', '4')
      local header, own, used, newest, permits, oldest = members[1], generation, 0, 0, 0, 2
      if header then
        if #header ~= HEADER_SIZE then break end
        local tag, clock, pause, total
        tag, own, clock, pause, total, newest, permits = read(HEADER, header)
        if not (tag == HEADER_TAG and pause == 0 and clock <= now and cutoff < newest
          and newest <= stamp and own + total < 2 ^ 54) then break end
        used = total
        for rank = 2, #members do
          if #members[rank] ~= SLICE_SIZE then oldest = 6 break end
          local stamped, ended = read(SLICE, members[rank])
          if stamped > cutoff then break end
          oldest, used = rank + 1, used - ended
        end
        if not (oldest <= 5 and 0 < permits and permits <= used and used <= total) then break end
      elseif members.err then
        break
      end
      -- There has to be room for one call more, since a wait means reading further into the log.
      used = used + amount
      if used + cost > capacity then break end

      local in_slice = stamp == newest and permits + amount or amount
      local value = pack(HEADER, HEADER_TAG, own, now, 0, used, stamp, in_slice)
      if stamp == newest then
        -- The expiry follows the newest slice, so it stands.
        call('ZADD', name, '0', value)
      else
        expiry = expiry or string.format('%d', (stamp + per + -(stamp + per) % 1000) / 1000)
        if header then
          call('ZADD', name, '0', value, '0', pack(SLICE, newest, permits))
        else
          if not may_create then -- see `save` in sliding.lua
            may_create = call('ZADD', name, 'XX', '0', value) and call('PEXPIREAT', name, expiry)
          end
          call('ZADD', name, '0', value)
        end
        call('PEXPIREAT', name, expiry)
      end
      if header then call('ZREM', name, unpack(members, 1, oldest - 1)) end
      if #request < following and count == 0 then return value end
      count = count + 1
      answers[count] = value
    end
  end

  if count > before then
    offset = following + (count - before - 1) * RECORD_SIZE
  else
    if not strings then
      function strings()
        values = values or call('MGET', unpack(KEYS))
        return values
      end
      function load_slots()
        slots = slots or import('slots')(now, strings)
        return slots
      end
    end
    if is_plain and code == SLOTS then
      answers[count + 1] = load_slots().admit(first, pace, capacity, cost, calls, per)
      offset = following
    elseif action == REPORT then
      local held = load_slots().report(first, pace, cost, calls, 0, per)
      answers[count + 1], offset = slots.answer(0, held, pace), following
    else
      decide = decide or import('operation')(now, strings, answers, import, load_slots)
      offset = decide(offset, generation)
    end
  end
end

answers[#answers + 1] = pack('>d', now)
return table.concat(answers)
