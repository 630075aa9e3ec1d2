-- Lockouts: each time that a budget refuses for its usage, it is paused for longer.
--
-- The pause is the budget's own, so every release obeys it. The strikes have a key of their own, a
-- string: TAG, their number, when the last lockout ends, and when they are forgotten.

local strings = ...

local TAG, VALUE, SIZE = 0x014C, '>Hddd', 26
local DAY, MAX_STEPS = 86400 * 1000000, 16

local call, pack, read = redis.call, struct.pack, struct.unpack
local values = strings()

-- The strikes, when the last lockout ends, and when they are forgotten.
local function load(state)
  local value = values[state.strikes_key]
  if value and #value == SIZE then
    local tag, strikes, ends, forgotten = read(VALUE, value)
    if tag == TAG and strikes >= 1 and state.clock < forgotten and strikes + forgotten < 2 ^ 54 then
      return math.floor(strikes), ends, forgotten
    end
  end
  return 0, 0, 0
end

local function step(state, strikes)
  return (read('<d', ARGV[1], state.steps_at + 8 * (math.min(strikes, state.steps) - 1)))
end

-- Returns when they are forgotten, or 0 if they are already.
local function save(state, strikes, ends)
  local forgotten = ends + math.max(DAY, step(state, state.steps))
  if forgotten <= state.clock then return 0 end
  values[state.strikes_key] = pack(VALUE, TAG, strikes, ends, forgotten)
  call('SET', KEYS[state.strikes_key], values[state.strikes_key],
    'PXAT', string.format('%d', (forgotten + -forgotten % 1000) / 1000))
  return forgotten
end

return {
  -- 0 unless the budget's pause is a lockout.
  strikes_behind = function(state)
    local strikes, ends = load(state)
    return ends == state.pause and math.min(strikes, MAX_STEPS) or 0
  end,

  has_strikes = function(state, ending_by)
    local strikes, ends = load(state)
    return strikes > 0 and ends <= ending_by
  end,

  -- The call would have fitted at `fits_at`, and a lockout is never shorter than that.
  strike = function(state, fits_at)
    local strikes = load(state) + 1
    state.pause = math.max(state.clock + step(state, strikes), fits_at)
    save(state, strikes, state.pause)
  end,

  -- Returns as `save` does, or 0 if nothing was lost.
  restore = function(state, strikes, ends)
    local stored, stored_ends = load(state)
    if stored >= strikes and stored_ends >= ends then return 0 end
    return save(state, math.max(stored, strikes), math.max(stored_ends, ends))
  end,

  -- Returns when the strikes would have been forgotten.
  forgive = function(state)
    local _, ends, forgotten = load(state)
    if ends == state.pause then state.pause = 0 end
    if values[state.strikes_key] then call('DEL', KEYS[state.strikes_key]) end
    values[state.strikes_key] = false
    return forgotten
  end,
}
