-- A budget's history: why its usage or its pause may be less than a process last heard.
--
-- It has a key of its own, a string. The HEADER holds TAG, the FIELDS and the number of refunds:
--   expires               when nobody can still remember what this explains
--   reset_at, resumed_at  what was heard until then is void
--   reset_asked_at        what was spent until then is void; earlier if the reset had to wait
--   restored_at           when the newest of what has been put back was heard
--   found_at              when usage was last put back
--   base, base_in, lost   the permits that were put back into a generation, and where they came from
--   floor, floor_in, floor_until   no refund of a grant of that generation, stamped until then, takes
--                                  the usage below the floor
--   left, left_in, left_until      the usage after the last refund, its generation and its end
--   unapplied, unapplied_in        refunds that found their generation gone, still to come off
-- Then comes each recent REFUND: its time, its generation or ANY, and its amount. The rest is the
-- last LATE charges: an id, a serial number and a running total.

local strings = ...

local TAG, HEADER, HEADER_SIZE = 0x0248, '>HdddddddddddddddddB', 139
local REFUND, LATE, ENTRY_SIZE = '>ddd', '>ddd', 24
local ANY, MAX_REFUNDS, MAX_LATE, SECOND = -1, 8, 256, 1000000

local pack, read, sub = struct.pack, struct.unpack, string.sub
local values = strings()

local history = { ANY = ANY }

function history.load(key)
  local value = values[key]
  if not (value and #value >= HEADER_SIZE and #value % ENTRY_SIZE == HEADER_SIZE % ENTRY_SIZE
    and read('>H', value) == TAG)
  then
    value = string.rep('\0', HEADER_SIZE)
  end
  local _, expires, reset_at, resumed_at, reset_asked_at, restored_at, base, base_in, lost, floor,
    floor_in, floor_until, left, left_in, left_until, unapplied, unapplied_in, found_at, refunds =
    read(HEADER, value)
  local late_from = HEADER_SIZE + refunds * ENTRY_SIZE + 1
  return {
    key = key, expires = expires < 2 ^ 53 and expires or 0, reset_at = reset_at,
    resumed_at = resumed_at, reset_asked_at = reset_asked_at, restored_at = restored_at,
    base = base, base_in = base_in, lost = lost,
    floor = floor, floor_in = floor_in, floor_until = floor_until,
    left = left, left_in = left_in, left_until = left_until,
    unapplied = unapplied, unapplied_in = unapplied_in, found_at = found_at,
    refunds = sub(value, HEADER_SIZE + 1, late_from - 1), late = sub(value, late_from),
  }
end

-- It is kept at least until `expires`.
function history.save(past, expires)
  expires = math.max(expires, past.expires)
  values[past.key] = pack(HEADER, TAG, expires, past.reset_at, past.resumed_at, past.reset_asked_at,
    past.restored_at, past.base, past.base_in, past.lost, past.floor, past.floor_in,
    past.floor_until, past.left, past.left_in, past.left_until, past.unapplied, past.unapplied_in,
    past.found_at, #past.refunds / ENTRY_SIZE) .. past.refunds .. past.late
  redis.call('SET', KEYS[past.key], values[past.key],
    'PXAT', string.format('%d', (expires + -expires % 1000) / 1000))
end

-- The later time stands for both, so a sum of the refunds since some time is never too small.
local function merge(earlier, later)
  local _, generation, amount = read(REFUND, earlier)
  local at, other, more = read(REFUND, later)
  return pack(REFUND, at, generation == other and other or ANY, amount + more)
end

function history.add_refund(past, at, generation, amount)
  local refunds, new = past.refunds, pack(REFUND, at, generation, amount)
  local last = sub(refunds, -ENTRY_SIZE)
  local last_at, last_generation = 0, ANY
  if last ~= '' then last_at, last_generation = read(REFUND, last) end
  if last_generation == generation and last_at >= at - at % SECOND then
    past.refunds = sub(refunds, 1, -ENTRY_SIZE - 1) .. merge(last, new)
  elseif #refunds < MAX_REFUNDS * ENTRY_SIZE then
    past.refunds = refunds .. new
  else
    past.refunds = merge(refunds, sub(refunds, ENTRY_SIZE + 1)) .. sub(refunds, 2 * ENTRY_SIZE + 1)
      .. new
  end
end

function history.refunded_since(past, moment, generation)
  local total = 0
  for offset = 1, #past.refunds, ENTRY_SIZE do
    local at, of, amount = read(REFUND, past.refunds, offset)
    if at >= moment and (of == generation or of == ANY) then total = total + amount end
  end
  return total
end

-- Records a late charge, and returns the serial number and the total that it replaces.
function history.swap_late(past, id, serial, total)
  local late, offset, old_serial, old_total = past.late, 0, 0, 0
  repeat
    offset = string.find(late, pack('>d', id), offset + 1, true)
  until not offset or offset % ENTRY_SIZE == 1
  if offset then
    old_serial, old_total = select(2, read(LATE, late, offset))
    late = sub(late, 1, offset - 1) .. sub(late, offset + ENTRY_SIZE)
  end
  past.late = sub(late .. pack(LATE, id, serial, total), -MAX_LATE * ENTRY_SIZE)
  return old_serial, old_total
end

return history
