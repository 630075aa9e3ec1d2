-- The sliding log and the sliding window: at most `capacity` in any span of `per`.
--
-- A grant is stamped at the end of its slice, and counts until `per` after that.
-- With the total and the newest slice in the header, the usual call reads three members.

local now = ...

local UNREAD = {}

-- A script blocks Redis. Any operation may read SHALLOW members, but one that needs more is put off
-- once the script has read MAX_DEEP members in that way.
local SHALLOW, MAX_DEEP = 16, 1500

local call, pack, read = redis.call, struct.pack, struct.unpack
local may_create
local deep_reads = 0

-- What deep reads have found of each key, for as long as it has the same `header`:
--   start    where the live entries begin
--   entries, left   the live entries, and the usage that is left when each has ended
local found = {}

local function findings(state)
  state.found = state.found or { header = state.header }
  found[state.key] = state.found
  return state.found
end

-- The stamp and count at a rank, counted from 1, reading more of the set when it has to.
local function entry(state, rank)
  local member = state.members[rank]
  if not member and not state.read_all then
    local wanted = rank <= SHALLOW and SHALLOW or 4 * rank
    local members = call('ZRANGE', KEYS[state.key], '0', string.format('%d', wanted - 1))
    if wanted > SHALLOW then deep_reads = deep_reads + #members end
    state.members, state.read_all, member = members, #members < wanted, members[rank]
  end
  if not member then return nil end
  if #member ~= SLICE_SIZE then return 0, 0 end
  return read(SLICE, member)
end

-- Forgets the slices stamped up to `cutoff`. Saving removes every member before `oldest`.
-- Returns true, and leaves the state unusable, if that would pass the rank `deepest`.
local function forget(state, cutoff, deepest)
  local rank, used = state.oldest, state.used
  while true do
    if rank > deepest then return true end
    local stamp, count = entry(state, rank)
    if not stamp or stamp > cutoff then break end
    rank, used = rank + 1, used - count
  end
  if state.newest <= cutoff then
    used, state.newest, state.newest_count = 0, 0, 0
  elseif not (used >= state.newest_count and used <= state.used) then
    used = state.newest_count -- the entries contradict the header
  end
  state.oldest, state.used = rank, used
end

local function forget_ended(state)
  local known = found[state.key]
  state.found = known and known.header == state.header and known
  local start = state.found and known.start
  if start then
    state.members, state.read_all, state.oldest, state.used = unpack(start)
  end
  if forget(state, state.clock - state.per, (start or deep_reads < MAX_DEEP) and 1e9 or SHALLOW) then
    return true
  end
  if state.oldest > SHALLOW then
    findings(state).start = { state.members, state.read_all, state.oldest, state.used }
  end
end

local function load(state)
  local key = KEYS[state.key]
  local members = redis.pcall('ZRANGE', key, '0', '2')
  if members.err and not string.find(members.err, 'WRONGTYPE', 1, true) then
    members = call('ZRANGE', key, '0', '2') -- raises that error
  end
  state.added, state.removed = false, false

  local header = members[1]
  state.header, state.found = header, false
  if header and #header == HEADER_SIZE then
    local tag, generation, clock, pause, used, newest, count = read(HEADER, header)
    -- The sum rules out NaN and absurd numbers at one stroke.
    if tag == HEADER_TAG and count >= 0
      and generation + clock + pause + used + newest + count < 2 ^ 55 then
      state.written_at = clock
      if clock < now then clock = now end
      state.generation, state.clock, state.pause, state.used = generation, clock, pause, used
      state.newest, state.newest_count, state.foreign = newest, count, false
      state.members, state.read_all, state.oldest = members, #members < 3, 2
      return forget_ended(state)
    end
  end
  state.generation, state.clock, state.pause, state.used = 0, now, 0, 0
  state.newest, state.newest_count, state.foreign = 0, 0, header or members.err or false
  state.members, state.read_all, state.oldest = UNREAD, true, 1
end

-- Adds to the count of a slice older than the newest, and returns the change that it made.
local function adjust_older(state, stamp, change)
  local member = call('ZRANGE', KEYS[state.key], '[' .. pack('>d', stamp), '+',
    'BYLEX', 'LIMIT', '0', '1')[1]
  local count = 0
  if member and #member == SLICE_SIZE and read(SLICE, member) == stamp then
    state.removed, count = member, select(2, read(SLICE, member))
  end
  if count + change <= 0 then return -count end
  state.added = pack(SLICE, stamp, count + change)
  return change
end

local function charge(state, amount, spent_by, generation)
  local stamp, newest = spent_by + -spent_by % state.pace, state.newest
  if state.used == 0 then state.generation = generation end
  if stamp == newest then
    state.newest_count = state.newest_count + amount
  elseif stamp > newest then
    if state.used > 0 then state.added = pack(SLICE, newest, state.newest_count) end
    state.newest, state.newest_count = stamp, amount
  else
    adjust_older(state, stamp, amount) -- a lease was stamped ahead of this call
  end
  state.used = state.used + amount
  return stamp
end

local function refund(state, amount, stamp)
  if amount == 0 or stamp > state.newest or stamp <= state.clock - state.per then return end
  if stamp < state.newest then
    state.used = state.used + adjust_older(state, stamp, -amount)
  elseif amount < state.newest_count then
    state.used, state.newest_count = state.used - amount, state.newest_count - amount
  else
    state.used, state.newest, state.newest_count = state.used - state.newest_count, 0, 0
    local last = state.used > 0 and call('ZRANGE', KEYS[state.key], '-1', '-1')[1]
    if last and #last == SLICE_SIZE then
      state.removed, state.newest, state.newest_count = last, read(SLICE, last)
    else
      state.used = 0
    end
  end
end

local function read_entries(state)
  local members = call('ZRANGE', KEYS[state.key], string.format('%d', state.oldest - 1), '-1')
  local left, used = {}, state.used
  for index = 1, #members do
    local member = members[index]
    if #member ~= SLICE_SIZE then break end
    local _, count = read(SLICE, member)
    used = used - count
    left[index] = used
  end
  deep_reads = deep_reads + #members
  local known = findings(state)
  known.entries, known.left = members, left
end

local function free_at(state, target)
  local used, newest = state.used, state.newest
  if target < state.newest_count then return newest + state.per end
  local is_read = state.found and state.found.left
  for rank = state.oldest, is_read and 0 or SHALLOW do
    local stamp, count = entry(state, rank)
    if not stamp or stamp >= newest then return newest + state.per end
    used = used - count
    if used <= target then return stamp + state.per end
  end

  if not is_read then read_entries(state) end
  local members, left = state.found.entries, state.found.left
  local low, high = 1, #left + 1
  while low < high do
    local middle = math.floor((low + high) / 2)
    if left[middle] <= target then high = middle else low = middle + 1 end
  end
  local stamp = left[low] and read(SLICE, members[low])
  return (stamp and stamp < newest and stamp or newest) + state.per
end

-- Each entry holds at least one permit. A grant would put what was found out of date.
local function is_too_deep(state, excess)
  if deep_reads < MAX_DEEP or excess <= 0 or state.oldest + excess <= SHALLOW then return false end
  local is_read = state.found and state.found.left
  if is_read and state.used + state.cost + state.ahead > state.capacity then return false end
  return state.oldest > SHALLOW or entry(state, SHALLOW) ~= nil
end

-- Adds before it removes: while a slot migrates, a key that has been emptied cannot be written.
local function save(state, expiry)
  local key, members, last = KEYS[state.key], state.members, state.oldest - 1
  local header = pack(HEADER, HEADER_TAG, state.generation, state.clock, state.pause, state.used,
    state.newest, state.newest_count)
  if state.foreign then call('DEL', key) end
  if members == UNREAD and not may_create then
    -- Neither of these touches a missing key. Redis undoes nothing, so a user who may not set an
    -- expiry has to fail first; and it checks `maxmemory` only at a script's first write.
    may_create = call('ZADD', key, 'XX', '0', header) and call('PEXPIREAT', key, expiry)
  end
  if state.added then
    call('ZADD', key, '0', header, '0', state.added)
  else
    call('ZADD', key, '0', header)
  end
  call('PEXPIREAT', key, expiry)
  for first = header == members[1] and 2 or 1, last, 1000 do
    call('ZREM', key, unpack(members, first, last < first + 999 and last or first + 999))
  end
  if state.removed then call('ZREM', key, state.removed) end
  state.members, state.read_all, state.oldest = UNREAD, false, 2
  state.header, state.found, found[state.key] = header, false, nil
end

local function stamp_of(state, ends)
  local spent_by = ends - state.per
  return spent_by + -spent_by % state.pace
end

-- What has slid out since `moment`. Any write after that has removed some of it.
local function ended_since(state, moment)
  local total = 0
  for rank = 2, state.oldest - 1 do
    local stamp, count = entry(state, rank)
    if stamp > moment - state.per then total = total + count end
  end
  return total
end

return {
  load = load,
  charge = charge,
  refund = refund,
  free_at = free_at,
  is_too_deep = is_too_deep,
  save = save,
  stamp_of = stamp_of,

  owe = function(state, amount, generation, ends)
    charge(state, amount, ends and ends - state.per or state.clock, generation)
  end,

  -- A lease is stamped up to a second ahead.
  last_stamp = function(state)
    return state.clock + state.pace + 1000000
  end,

  -- Usage falls by itself, and after a refund nobody knows when it ends. Without other proof, a key
  -- has lost some only if it is gone, lacks more than has slid out, or is older than a known write.
  lost = function(state, lost, refunded, is_same, written_at, _, is_sure, heard_at)
    local is_untouched = is_same and state.written_at <= heard_at
    if is_sure or is_untouched and lost > ended_since(state, heard_at) then return lost end
    return refunded == 0 and not (is_same and state.written_at >= written_at) and lost or 0
  end,

  clear = function(state)
    forget(state, math.huge, math.huge)
  end,

  erase = function(state)
    call('DEL', KEYS[state.key])
    found[state.key] = nil
  end,
}
