-- Lockouts: each time that a budget refuses for its usage, it is paused for longer.
--
-- The pause is the budget's own, so every release obeys it. The strikes have a key of their own, a
-- string: TAG, their number, when the last lockout ends, and when they are forgotten.

local strings = ...

local TAG, VALUE, SIZE = 0x014C, '>Hddd', 26
local DAY = 86400 * 1000000

local call, pack, read = redis.call, struct.pack, struct.unpack
local values = strings()

-- The strikes, and when the last lockout ends.
local function load(state)
  local value = values[state.strikes_key]
  if value and #value == SIZE then
    local tag, strikes, ends, forgotten = read(VALUE, value)
    if tag == TAG and strikes >= 1 and state.clock < forgotten and strikes + forgotten < 2 ^ 54 then
      return math.floor(strikes), ends
    end
  end
  return 0, 0
end

local function is_locked_out(state)
  return state.pause > 0 and select(2, load(state)) == state.pause
end

return {
  is_locked_out = is_locked_out,

  -- The call would have fitted at `fits_at`, and a lockout is never shorter than that.
  strike = function(state, fits_at)
    local strikes = load(state) + 1
    local step = read('<d', ARGV[1], state.steps_at + 8 * (math.min(strikes, state.steps) - 1))
    local last = read('<d', ARGV[1], state.steps_at + 8 * (state.steps - 1))
    state.pause = math.max(state.clock + step, fits_at)
    local forgotten = state.pause + math.max(DAY, last)
    values[state.strikes_key] = pack(VALUE, TAG, strikes, state.pause, forgotten)
    call('SET', KEYS[state.strikes_key], values[state.strikes_key],
      'PXAT', string.format('%d', (forgotten + -forgotten % 1000) / 1000))
  end,

  forgive = function(state)
    if is_locked_out(state) then state.pause = 0 end
    if values[state.strikes_key] then call('DEL', KEYS[state.strikes_key]) end
    values[state.strikes_key] = false
  end,
}
