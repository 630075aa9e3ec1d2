-- The counter, the fixed window and the calendar period: at most `capacity` until the window ends.
--
-- The key is a string: TAG, generation, clock, pause, used, the window's end.

local now, strings, aligned = ...

local TAG, VALUE, SIZE = 0x0157, '>Hddddd', 42

local call, pack, read = redis.call, struct.pack, struct.unpack
local values = strings()

local function read_key(state)
  local value = values[state.key]
  if value and #value == SIZE then
    local tag, generation, clock, pause, used, ends = read(VALUE, value)
    -- The sum rules out NaN and absurd numbers at one stroke.
    if tag == TAG and used >= 0 and generation + clock + pause + used + ends < 2 ^ 55 then
      if clock < now then clock = now end
      if ends <= clock then used = 0 end
      state.generation, state.clock, state.pause, state.used, state.ends =
        generation, clock, pause, used, ends
      return
    end
  end
  state.generation, state.clock, state.pause, state.used, state.ends = 0, now, 0, 0, 0
end

-- The client names the calendar period that it takes to be running. Only this clock can open one.
local function load(state)
  read_key(state)
  local start = state.pace
  return start > 0 and state.used == 0 and (now < start or start + state.per <= now)
end

local function charge(state, amount, _, generation)
  if state.used == 0 then
    local clock, per = state.clock, state.per
    state.generation = generation
    local start = state.pace > 0 and state.pace or aligned and clock - clock % per or clock
    state.ends = (start + per > clock and start or clock) + per
  end
  state.used = state.used + amount
  return state.ends
end

local function ends_of(state)
  return state.ends
end

return {
  load = load,
  charge = charge,
  ends_at_once = true,
  is_counter = not aligned,

  owe = function(state, amount, generation, ends)
    local opens = state.used == 0
    charge(state, amount, nil, generation)
    if opens and ends and not aligned then state.ends = ends end
  end,

  stamp_of = ends_of,
  last_stamp = ends_of,
  free_at = ends_of,

  -- Each window has its own generation, so the stamp has nothing to add.
  refund = function(state, amount)
    state.used = math.max(state.used - amount, 0)
  end,

  clear = function(state)
    state.used = 0
  end,

  save = function(state, expiry)
    local value =
      pack(VALUE, TAG, state.generation, state.clock, state.pause, state.used, state.ends)
    values[state.key] = value
    call('SET', KEYS[state.key], value, 'PXAT', expiry)
  end,

  erase = function(state)
    values[state.key] = false
    call('DEL', KEYS[state.key])
  end,
}
