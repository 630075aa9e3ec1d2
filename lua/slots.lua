-- Calls in flight: at most `capacity` slots are held at once.
--
-- The key is a string: a HEADER of TAG, the slots held, and the earliest and the latest expiry of
-- its entries; then an ENTRY for each holder: its id, the slots that it has taken, those that it has
-- released, when it expires, and 1 if it is closed.
--
-- A holder is a few seconds of one process's calls on the key. Its process reports running totals,
-- so no order of arrival and no repeat can free a slot twice. Once it is closed it takes no more,
-- and its process states both totals, which mends a lost reply or a lost key.

local now, strings = ...

local TAG, HEADER, HEADER_SIZE, ENTRY, ENTRY_SIZE = 0x0143, '>Hddd', 26, '>ddddB', 33

local call, pack, read, sub = redis.call, struct.pack, struct.unpack, string.sub
local values = strings()

local function without_expired(value)
  local live, held, earliest, latest = {}, 0, math.huge, 0
  for at = HEADER_SIZE + 1, #value, ENTRY_SIZE do
    local _, taken, released, expires = read(ENTRY, value, at)
    if expires > now and taken + released + expires < 2 ^ 55 then
      live[#live + 1] = sub(value, at, at + ENTRY_SIZE - 1)
      if taken > released then held = held + taken - released end
      if expires < earliest then earliest = expires end
      if expires > latest then latest = expires end
    end
  end
  return table.concat(live), held, earliest, latest
end

-- The entries, the slots held, and the earliest and the latest expiry.
local function load(key)
  local value = values[key]
  if value and #value % ENTRY_SIZE == HEADER_SIZE then
    local tag, held, earliest, latest = read(HEADER, value)
    if tag == TAG then
      if now < earliest and earliest <= latest and held >= 0 and held + latest < 2 ^ 54 then
        return sub(value, HEADER_SIZE + 1), held, earliest, latest
      end
      return without_expired(value)
    end
  end
  return '', 0, math.huge, 0
end

-- Where a holder's entry is or would go, then its totals and whether it is closed.
local function find(entries, holder)
  local at = 0
  while entries ~= '' do
    at = string.find(entries, pack('>d', holder), at + 1, true)
    if not at then break end
    if at % ENTRY_SIZE == 1 then
      local _, taken, released, _, closed = read(ENTRY, entries, at)
      return at, taken, released, closed
    end
  end
  return #entries + 1
end

local function splice(entries, at, entry)
  if #entries <= ENTRY_SIZE and at == 1 then return entry end
  return sub(entries, 1, at - 1) .. entry .. sub(entries, at + ENTRY_SIZE)
end

local function save(key, entries, held, earliest, latest, expires)
  if entries == '' then
    values[key] = false
    return call('DEL', KEYS[key])
  end
  if expires < earliest or #entries == ENTRY_SIZE and expires > now then earliest = expires end
  if expires > latest then latest = expires end
  values[key] = pack(HEADER, TAG, held, earliest, latest) .. entries
  call('SET', KEYS[key], values[key], 'PXAT', string.format('%d', (latest + -latest % 1000) / 1000))
end

local slots = {}

-- The slots held, and how many more this holder may take.
function slots.room(key, holder, capacity)
  local entries, held = load(key)
  local room = capacity > held and capacity - held or 0
  if select(4, find(entries, holder)) == 1 then return held, 0 end
  return held, room
end

function slots.take(key, holder, amount, life)
  local entries, held, earliest, latest = load(key)
  local at, taken, released = find(entries, holder)
  local entry = pack(ENTRY, holder, (taken or 0) + amount, released or 0, now + life, 0)
  save(key, splice(entries, at, entry), held + amount, earliest, latest, now + life)
end

-- Renews a holder and takes in its totals; `stated` is -1 unless it is closed. `undone` is a grant
-- that its process never heard of. Returns the slots held.
function slots.report(key, holder, total_released, stated, undone, life)
  local entries, held, earliest, latest = load(key)
  local at, taken, released, closed = find(entries, holder)
  if not taken then
    if stated <= total_released then return held end
    taken, released = 0, 0
  end
  held = held - (taken - released)
  if stated >= 0 then
    taken, closed = stated, 1
  elseif closed == 0 then
    taken = math.max(taken - undone, 0)
  end
  if total_released > released then released = total_released end
  if released > taken then released = taken end
  held = held + taken - released

  if taken == released and (closed == 1 or taken == 0) then
    save(key, splice(entries, at, ''), held, earliest, latest, earliest > now and earliest or now)
  else
    local entry = pack(ENTRY, holder, taken, released, now + life, closed)
    save(key, splice(entries, at, entry), held, earliest, latest, now + life)
  end
  return held
end

-- The ANSWER to a record.
function slots.answer(granted, held, holder)
  return pack(ANSWER, granted, held, 0, 0, holder, 0)
end

-- Decides `calls` that have no other limit.
function slots.admit(key, holder, capacity, cost, calls, life)
  local held, room = slots.room(key, holder, capacity)
  local granted = calls * cost <= room and calls or (room - room % cost) / cost
  if granted > 0 then slots.take(key, holder, granted * cost, life) end
  return slots.answer(granted, held + granted * cost, holder)
end

return slots
