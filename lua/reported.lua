-- A budget that somebody else counts, and whose count comes back with each call's response.
--
-- The key is a string: TAG, then the FIELDS.
--   mode            UNKNOWN until the first report; then COUNTED, or OPEN if no count is kept
--   level           what is left at `clock`; it gains `rate` a microsecond, up to `limit`
--   reserve         how much of the level no call takes
--   sent, done      running totals of the permits granted, and of those that have been reported on
--   given_up_at     the calls granted before then count as done, whether or not they report
--   granted_at, heard_at   the latest grant and the latest count
--   lowest, ends    the lowest count since the latest grant, or NONE; and when more permits come
--   least, most     the smallest and the largest cost
--   foreign, watched   what other programs were seen to spend, and in how much time; both fade
--   longest         the longest reset, which is about the window
--   delay           how long after the latest count to ask, at least
--
-- A count is old when it arrives, so it only gives bounds. At least what it says is left, less every
-- call that it may have missed; and at most what it says, plus the refill. The level moves only to
-- stay within those. Once it is spent and `ends` has passed, one call goes ahead to ask.
--
-- To operation.lua, `used` is the capacity less the room, and never 0.

local now, strings = ...

local TAG = 0x0152
local FIELDS = { 'generation', 'clock', 'pause', 'expires', 'mode', 'level', 'rate', 'limit',
  'reserve', 'sent', 'done', 'granted_at', 'heard_at', 'lowest', 'ends', 'least', 'most', 'foreign',
  'watched', 'delay', 'longest', 'given_up_at' }
local VALUE, SIZE = '>H' .. string.rep('d', #FIELDS), 2 + 8 * #FIELDS
local UNKNOWN, COUNTED, OPEN, NONE, NOT_STATED = 0, 1, 2, 2 ^ 50, -1
local NO_RESPONSE, NO_COUNT = 0, 1

local SECOND = 1000000
-- A call that has not reported by then is taken for lost.
local PATIENCE = 1.5 * SECOND
-- How much later than another a call may reach the provider.
local JITTER = SECOND / 4
local MEMORY, FADING, SOON = 60 * SECOND, 120 * SECOND, 1000

local max, min, floor = math.max, math.min, math.floor
local values = strings()

local function is_quiet(state)
  return state.done >= state.sent or state.clock >= state.granted_at + PATIENCE
end

local function asks_at(state)
  return max(state.ends + min(state.delay, JITTER), state.heard_at + state.delay)
end

local function is_shared(state)
  return state.foreign * 2 >= max(state.least, 1)
end

local function measure(state)
  local room = floor(state.level - state.reserve)
  if state.mode == OPEN then
    room = state.capacity
  elseif state.rate > 0 and state.level >= state.limit
    or state.rate == 0 and is_quiet(state) and state.clock >= asks_at(state)
  then
    room = max(room, state.cost)
  end
  state.used = max(state.capacity - max(room, 0), 1)
end

local function clear(state)
  for index = 4, #FIELDS do state[FIELDS[index]] = 0 end
  state.generation = 0
  measure(state)
end

local function load(state)
  local value = values[state.key]
  local stored = value and #value == SIZE and { struct.unpack(VALUE, value) } or {}
  local sum = 0
  for index, name in ipairs(FIELDS) do
    state[name] = stored[index + 1] or 0
    sum = sum + math.abs(state[name])
  end
  -- The sum rules out NaN and absurd numbers at one stroke.
  if not (stored[1] == TAG and sum < 2 ^ 56 and now < max(state.expires, state.pause)) then
    state.clock, state.pause = now, 0
    return clear(state)
  end
  if state.rate > 0 and now > state.clock then
    state.level = min(state.level + (now - state.clock) * state.rate, state.limit)
  end
  state.clock = max(state.clock, now)
  measure(state)
end

local function owe(state, amount, generation)
  if state.generation == 0 then state.generation = generation end
  if state.mode == COUNTED then state.level = state.level - amount end
  measure(state)
end

-- Its stamp is what had been reported on by then, which no count of this call can have missed.
local function charge(state, amount, _, generation)
  if state.done < state.sent and is_quiet(state) then
    state.done, state.given_up_at = state.sent, state.clock
  end
  state.sent, state.granted_at, state.lowest = state.sent + amount, state.clock, NONE
  state.least = state.least > 0 and min(state.least, state.cost) or state.cost
  state.most = max(state.most, state.cost)
  owe(state, amount, generation)
  return state.done
end

local function free_at(state, target)
  local at = is_quiet(state) and asks_at(state) or 0
  if target == 0 then
    at = state.ends
  elseif state.rate > 0 then
    local needed = min(state.capacity - target + state.reserve, state.limit)
    at = state.clock + math.ceil((needed - state.level) / state.rate)
  end
  return min(max(at, state.clock + SOON), 2 ^ 52)
end

local function reserve_for(state)
  if state.rate > 0 then
    return min(state.rate * JITTER + 2 * state.foreign, state.limit / 3)
  end
  -- Calls in flight can hide as much of another program's spending, so the first window ends slowly.
  local in_flight = state.sent - state.done
  local hidden = state.sent <= state.limit and in_flight > state.least and in_flight or 0
  -- What comes back first may be a cheaper call than the one that goes to ask.
  if not is_shared(state) then return max(min(state.most - state.least, state.limit / 25), hidden) end
  local expected = state.foreign / max(state.watched, JITTER) * max(state.ends - state.clock, 0)
  return max(min(expected, state.limit / 2) + state.limit / 16, hidden)
end

-- A call that was paid for from the reserve leaves more time for permits to come back. If another
-- program takes them as they come, each call that asks in vain doubles that time, up to a tenth of
-- the window. Once the reserve is nearly gone, asking is likely to be refused, and waits for half.
local function delay_for(state, has_asked)
  if state.level >= state.reserve then return 0 end
  local delay = state.delay
  if has_asked and is_shared(state) then
    local is_empty = state.level * 4 < state.reserve
    delay = is_empty and state.longest / 2 or min(delay * 2, state.longest / 10)
  end
  return max(min(delay, MEMORY / 2), JITTER)
end

local function hear(state, remaining, done_before, granted_at, reset_after, is_refused)
  local clock, is_bucket = state.clock, state.rate > 0
  local least = remaining - max(state.sent - done_before - state.cost, 0)
  local most = remaining + (is_bucket and (clock - granted_at) * state.rate + 1 or 0)
  local may_be_overtaken = not is_bucket and granted_at < state.heard_at
  local is_of_last_window = may_be_overtaken and clock + reset_after + SECOND < state.ends
  local is_current = is_bucket or clock < granted_at + reset_after
  local taken = is_refused and state.cost or 0
  if state.mode ~= COUNTED then
    state.mode, state.level, taken = COUNTED, least, 0
  elseif not is_of_last_window then
    if state.level > most and (is_current or not may_be_overtaken) then
      taken, state.level = taken + (is_current and state.level - most or 0), most
    end
    state.level = max(state.level, least)
    local span = clock - state.heard_at
    local kept = FADING / (FADING + span)
    state.foreign = state.foreign * kept
    state.watched = state.watched * kept + ((is_bucket or clock < state.ends) and span or 0)
  end
  state.foreign, state.heard_at = state.foreign + taken, clock
  local is_first = state.lowest == NONE and not is_of_last_window
  state.ends = max(clock + reset_after, is_first and 0 or state.ends)
  state.lowest, state.longest = min(state.lowest, remaining), max(state.longest, reset_after)
end

-- `refill` is the time in which a bucket gains its whole limit, 0 for a window, or NOT_STATED.
local function report(state, kind, generation, granted_in, done_before, granted_at, is_refused,
  remaining, limit, reset_after, refill)
  if granted_in ~= state.generation then
    done_before = state.done - state.cost
  elseif granted_at >= state.given_up_at then
    state.done = min(state.done + state.cost, state.sent)
  end
  if state.generation == 0 then state.generation = generation end
  if kind == NO_RESPONSE or kind == NO_COUNT then
    state.lowest = NOT_STATED
    -- Some providers send a count only near their limit, so one that has run out is dropped.
    if kind == NO_COUNT and state.clock >= state.ends then
      state.mode, state.level, state.rate, state.reserve = is_refused > 0 and UNKNOWN or OPEN, 0, 0, 0
    end
  else
    state.limit = limit > 0 and limit or max(state.limit, remaining + state.cost)
    if refill ~= NOT_STATED then state.rate = refill > 0 and state.limit / refill or 0 end
    hear(state, remaining, done_before, min(granted_at, state.clock), reset_after, is_refused > 0)
    -- The call that the provider counted last is among those answered since the latest grant.
    if state.done >= state.sent and state.lowest >= 0 then
      state.level = max(state.level, state.lowest)
    end
    state.reserve = reserve_for(state)
    state.delay = delay_for(state, state.sent - done_before == state.cost)
  end
  measure(state)
  return true
end

return {
  load = load,
  charge = charge,
  owe = owe,
  clear = clear,
  free_at = free_at,
  report = report,
  last_stamp = function(state) return state.sent end,

  refund = function(state, amount)
    state.done = min(state.done + amount, state.sent)
    if state.mode == COUNTED then state.level = min(state.level + amount, state.limit) end
    if state.lowest == NONE and state.done >= state.sent then state.lowest = NOT_STATED end
    measure(state)
  end,

  save = function(state)
    state.expires = max(state.ends, state.clock) + MEMORY
    local stored, last = {}, max(state.expires, state.pause)
    for index, name in ipairs(FIELDS) do stored[index] = state[name] end
    values[state.key] = struct.pack(VALUE, TAG, unpack(stored))
    redis.call('SET', KEYS[state.key], values[state.key],
      'PXAT', string.format('%d', (last + -last % 1000) / 1000))
  end,
}
