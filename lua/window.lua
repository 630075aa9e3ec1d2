-- The counter, the fixed window and the calendar period: at most `capacity` until the window ends.
--
-- A calendar period keeps its end even if its usage is all refunded, and its key outlives it. A new
-- zone or anchor can make the next period overlap it, which then starts with that share of its usage.

local now, strings, aligned = ...

local call, pack, read = redis.call, struct.pack, struct.unpack
local values = strings()

-- Returns the usage of a window that has ended.
local function read_key(state)
  local value = values[state.key]
  if value and #value == WINDOW_SIZE then
    local tag, generation, clock, pause, used, ends = read(WINDOW, value)
    -- The sum rules out NaN and absurd numbers at one stroke.
    if tag == WINDOW_TAG and used >= 0 and generation + clock + pause + used + ends < 2 ^ 55 then
      if clock < now then clock = now end
      state.generation, state.clock, state.pause, state.used, state.ends =
        generation, clock, pause, ends > clock and used or 0, ends
      return used
    end
  end
  state.generation, state.clock, state.pause, state.used, state.ends = 0, now, 0, 0, 0
  return 0
end

-- The client names the calendar period that it takes to be running. Only this clock can open one.
local function load(state)
  local used, start, per = read_key(state), state.pace, state.per
  if start == 0 or state.ends > state.clock then return false end
  if now < start or start + per <= now then return true end
  if start + per <= state.clock then
    start = state.clock
  elseif used > 0 and start < state.ends then
    -- It has no generation until it is written.
    state.used, state.generation = math.ceil(used * ((state.ends - start) / per)), 0
  end
  state.ends = start + per
end

local function charge(state, amount, _, generation)
  if state.used == 0 or state.generation == 0 and state.pace > 0 then
    local clock, per = state.clock, state.per
    state.generation = generation
    if state.pace == 0 then state.ends = (aligned and clock - clock % per or clock) + per end
  end
  state.used = state.used + amount
  return state.ends
end

local function ends_of(state)
  return state.ends
end

local function save(state, expiry)
  if state.pace > 0 and state.ends > 0 then
    -- No period is an eighth longer than another of its unit.
    local kept = math.ceil((state.ends + state.per + state.per / 8) / 1000)
    expiry = string.format('%d', math.max(tonumber(expiry), kept))
    if state.generation == 0 and state.used > 0 then state.generation = state.clock end
  end
  local value =
    pack(WINDOW, WINDOW_TAG, state.generation, state.clock, state.pause, state.used, state.ends)
  values[state.key] = value
  call('SET', KEYS[state.key], value, 'PXAT', expiry)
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
    if state.pace > 0 then state.ends = 0 end
  end,

  save = save,

  erase = function(state)
    if state.pace > 0 and state.ends > 0 then return save(state, '0') end
    values[state.key] = false
    call('DEL', KEYS[state.key])
  end,
}
