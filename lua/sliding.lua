-- The sliding log and the sliding window: at most `capacity` in any span of `per`.
--
-- A grant is stamped at the end of its slice, and counts until `per` after that.
-- The key is a sorted set whose scores are all 0, so its big-endian members sort by their bytes:
--   first  the HEADER: TAG, generation, clock, pause, used, and the newest slice's stamp and count
--   then   an ENTRY for each older slice: stamp, count
-- With the total and the newest slice in the header, the usual call reads three members.

local now = ...

local TAG, HEADER, HEADER_SIZE = 0x0153, '>Hdddddd', 50
local ENTRY, ENTRY_SIZE = '>dd', 16
local UNREAD = {}

local call, pack, read = redis.call, struct.pack, struct.unpack
local may_create

-- The stamp and count at a rank, counted from 1, reading more of the set when it has to.
local function entry(state, rank)
  local member = state.members[rank]
  if not member and not state.read_all then
    local wanted = 4 * rank
    local members = call('ZRANGE', KEYS[state.key], '0', string.format('%d', wanted - 1))
    state.members, state.read_all, member = members, #members < wanted, members[rank]
  end
  if not member then return nil end
  if #member ~= ENTRY_SIZE then return 0, 0 end
  return read(ENTRY, member)
end

-- Forgets the slices stamped up to `cutoff`. Saving removes every member before `oldest`.
local function forget(state, cutoff)
  local rank, used = state.oldest, state.used
  while true do
    local stamp, count = entry(state, rank)
    if not stamp or stamp > cutoff then break end
    rank, used = rank + 1, used - count
  end
  if state.newest <= cutoff then
    used, state.newest, state.newest_count = 0, 0, 0
  elseif not (used >= state.newest_count and used <= state.used) then
    used = state.newest_count -- the entries belie the header
  end
  state.oldest, state.used = rank, used
end

local function load(state)
  local key = KEYS[state.key]
  local members = redis.pcall('ZRANGE', key, '0', '2')
  if members.err and not string.find(members.err, 'WRONGTYPE', 1, true) then
    members = call('ZRANGE', key, '0', '2') -- raises that error
  end
  state.added, state.removed = false, false

  local header = members[1]
  if header and #header == HEADER_SIZE then
    local tag, generation, clock, pause, used, newest, count = read(HEADER, header)
    -- The sum rules out NaN and absurd numbers at one stroke.
    if tag == TAG and count >= 0 and generation + clock + pause + used + newest + count < 2 ^ 55 then
      if clock < now then clock = now end
      state.generation, state.clock, state.pause, state.used = generation, clock, pause, used
      state.newest, state.newest_count, state.foreign = newest, count, false
      state.members, state.read_all, state.oldest = members, #members < 3, 2
      return forget(state, clock - state.per)
    end
  end
  state.generation, state.clock, state.pause, state.used = 0, now, 0, 0
  state.newest, state.newest_count, state.foreign = 0, 0, header or members.err or false
  state.members, state.read_all, state.oldest = UNREAD, true, 1
end

-- Adds to the count of a slice older than the newest, and returns the change that it made.
local function adjust_older(state, stamp, change)
  local found = call('ZRANGE', KEYS[state.key], '[' .. pack('>d', stamp), '+',
    'BYLEX', 'LIMIT', '0', '1')[1]
  local count = 0
  if found and #found == ENTRY_SIZE and read(ENTRY, found) == stamp then
    state.removed, count = found, select(2, read(ENTRY, found))
  end
  if count + change <= 0 then return -count end
  state.added = pack(ENTRY, stamp, count + change)
  return change
end

local function charge(state, amount, spent_by, generation)
  local stamp, newest = spent_by + -spent_by % state.pace, state.newest
  if state.used == 0 then state.generation = generation end
  if stamp == newest then
    state.newest_count = state.newest_count + amount
  elseif stamp > newest then
    if state.used > 0 then state.added = pack(ENTRY, newest, state.newest_count) end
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
    if last and #last == ENTRY_SIZE then
      state.removed, state.newest, state.newest_count = last, read(ENTRY, last)
    else
      state.used = 0
    end
  end
end

local function free_at(state, target)
  local rank, used, newest = state.oldest, state.used, state.newest
  while target >= state.newest_count do
    local stamp, count = entry(state, rank)
    if not stamp or stamp >= newest then break end
    rank, used = rank + 1, used - count
    if used <= target then return stamp + state.per end
  end
  return newest + state.per
end

-- Adds before it removes: while a slot migrates, a key that has been emptied cannot be written.
local function save(state, expiry)
  local key, members, last = KEYS[state.key], state.members, state.oldest - 1
  local header = pack(HEADER, TAG, state.generation, state.clock, state.pause, state.used,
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
end

return {
  load = load,
  charge = charge,
  owe = charge,
  refund = refund,
  free_at = free_at,
  save = save,

  clear = function(state)
    forget(state, math.huge)
  end,

  erase = function(state)
    call('DEL', KEYS[state.key])
  end,
}
