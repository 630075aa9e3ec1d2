-- The token bucket: `capacity` tokens at most, and `pace` more each `per`.
--
-- The key is a string: TAG, generation, clock, pause, used, progress, rate.
-- `used` counts whole tokens. `progress` is how far the next one has refilled, out of `per`, and
-- grows by `rate` each microsecond. `rate` is the pace at the last grant.

local now, strings = ...

local TAG, VALUE, SIZE = 0x0142, '>Hdddddd', 50
local MAX_DEBT_SPAN = 2 * 366 * 86400 * 1000000

local call, pack, read, floor = redis.call, struct.pack, struct.unpack, math.floor
local values = strings()

-- The quotient and remainder of a * b / divisor, for a product that a double cannot hold.
-- It takes `a` seven bits at a time; with b and divisor below 2^45 no step passes 2^53.
local function multiply_divide(a, b, divisor)
  local quotient, rest = 0, a * b
  if rest >= 2 ^ 53 then
    local low = a % 128
    quotient, rest = multiply_divide((a - low) / 128, b, divisor)
    quotient, rest = quotient * 128, rest * 128 + low * b
  end
  local remainder = rest % divisor
  return quotient + (rest - remainder) / divisor, remainder
end

-- Returns `tokens` and `fraction / per` to the bucket. The fraction may be negative.
local function refill(state, tokens, fraction)
  local progress = state.progress + fraction
  local carry = floor(progress / state.per)
  local used = state.used - tokens - carry
  if used > 0 then
    state.used, state.progress = used, progress - carry * state.per
  else
    state.used, state.progress = 0, 0
  end
end

local function load(state)
  local value = values[state.key]
  if value and #value == SIZE then
    local tag, generation, clock, pause, used, progress, rate = read(VALUE, value)
    -- The sum rules out NaN and absurd numbers at one stroke.
    if tag == TAG and clock >= 0 and progress >= 0 and (used == 0 or rate >= 1)
      and generation + clock + pause + used + progress + rate < 2 ^ 55
    then
      local elapsed = now > clock and now - clock or 0
      state.generation, state.clock, state.pause, state.used, state.progress, state.rate =
        generation, clock + elapsed, pause, used, progress, rate
      return refill(state, multiply_divide(elapsed, rate, state.per))
    end
  end
  state.generation, state.clock, state.pause, state.used, state.progress, state.rate =
    0, now, 0, 0, 0, 0
end

local function charge(state, amount, _, generation)
  -- A refund works out what has refilled since its grant, which needs one rate throughout.
  if state.used == 0 or state.rate ~= state.pace then
    state.generation, state.rate = generation, state.pace
  end
  state.used = state.used + amount
  return state.clock
end

local function clock_of(state)
  return state.clock
end

local function free_at(state, target)
  local wait, remainder = multiply_divide(state.used - target, state.per, state.rate)
  return state.clock + wait - floor((state.progress - remainder) / state.rate)
end

return {
  load = load,
  charge = charge,
  is_bucket = true,

  -- A debt is no grant, so it keeps the rate. Its ceiling keeps every wait in range.
  owe = function(state, amount, generation)
    if state.used > 0 then state.pace = state.rate end
    local ceiling = floor(MAX_DEBT_SPAN / state.per) * state.pace
    charge(state, math.min(amount, ceiling - state.used), nil, generation)
  end,

  stamp_of = function(_, _, spent_at) return spent_at end,
  last_stamp = clock_of,
  free_at = free_at,

  -- The tokens that it lacks of being full at `ends`. At another rate that says nothing.
  lost = function(state, _, refunded, _, _, ends)
    if state.used > 0 and state.rate ~= state.pace then return 0 end
    local full_at = state.used > 0 and free_at(state, 0) or state.clock
    local tokens = (ends - full_at) * state.pace / state.per
    return math.min(state.cost, state.used > 0 and floor(tokens) or math.ceil(tokens)) - refunded
  end,

  -- What has refilled since the grant has come back already, and must not come back twice.
  refund = function(state, amount, stamp)
    local refilled, fraction =
      multiply_divide(math.max(state.clock - stamp, 0), state.rate, state.per)
    local outstanding = state.cost - refilled
    if outstanding > amount then
      refill(state, amount, 0)
    elseif outstanding > 0 then
      refill(state, outstanding, -fraction)
    end
  end,

  clear = function(state)
    state.used, state.progress = 0, 0
  end,

  save = function(state, expiry)
    local value = pack(VALUE, TAG, state.generation, state.clock, state.pause, state.used,
      state.progress, state.rate)
    values[state.key] = value
    call('SET', KEYS[state.key], value, 'PXAT', expiry)
  end,

  erase = function(state)
    values[state.key] = false
    call('DEL', KEYS[state.key])
  end,
}
