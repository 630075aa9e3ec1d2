-- Decides one operation, of any action, on budgets of any algorithm.
--
-- An algorithm is a table of functions over a `state`:
--   load(state)               sets generation, clock, pause and used, as they stand now; or
--                             returns true, to have the operation put off
--   is_too_deep(state, excess)   optional: the same of a `free_at` for `excess` permits
--   free_at(state, target)    when `used`, now above `target`, will have fallen to it
--   charge(state, amount, spent_by, generation)   adds usage, and returns its stamp
--   owe(state, amount, generation, ends)   adds a debt, which may pass the capacity; with `ends`,
--                             one that was spent earlier and counts until then
--   stamp_of(state, ends)     the stamp of such a debt
--   last_stamp(state)         the latest stamp that a grant made so far can have
--   lost(state, …)            optional: corrects what amend.lua takes Redis to have lost
--   refund(state, amount, stamp), clear(state)    take usage away
--   save(state, expiry), erase(state)   write the key, to expire at that millisecond, or delete it
-- `clock` is the latest time that the key has seen, so a step back grants nothing extra.

local now, strings, answers, import, load_slots = ...

local TAKE = 1 -- admit up to `argument` calls, each of `cost`
local CHECK = 2 -- answer as for one call, and charge nothing
local PEEK = 3 -- a CHECK that is never a strike
local LEASE = 4 -- hand over up to `cost` permits, to be spent within `argument`
-- 5, REPORT, is decided in batch.lua: a holder has released `cost` slots, and taken `argument`.
local REFUND = 6
-- The actions from there on are functions of amend.lua.
local AMENDMENTS = { 'refund', 'owe', 'cap_remaining', 'raise', 'pause', 'resume', 'reset',
  'late_reset', 'late_charge', 'restore_usage', 'restore_pause', 'restore_reset', 'restore_resume',
  'follow' }

local HAS_STRIKES, HAS_HISTORY, WAITS, MAX_USED = 2, 4, 8, 1e15

local pack, read, format = struct.pack, struct.unpack, string.format

local request, algorithms, states = ARGV[1], {}, {}
local offset, generation, lockout, amendments, queue

local function load_lockout()
  lockout = lockout or import('lockout')(strings)
  return lockout
end

-- Slots have no window and no pause, and write their own key.
local function slots_algorithm()
  local slots = load_slots()
  return {
    slots = slots,
    load = function(state)
      state.used, state.room = slots.room(state.key, state.pace, state.capacity)
      state.clock, state.pause = now, 0
    end,
    charge = function(state, amount)
      slots.take(state.key, state.pace, amount, state.per)
      state.used, state.room = state.used + amount, state.room - amount
      return 0
    end,
    refund = function(state, amount)
      state.used = slots.report(state.key, state.pace, 0, -1, amount, state.per)
    end,
  }
end

-- A lone call pays only for the algorithm that it uses.
local function algorithm_for(code)
  local name = code == 3 and 'sliding' or code == 4 and 'bucket' or code == 6 and 'reported'
  algorithms[code] = code == 5 and slots_algorithm()
    or import(name or 'window')(now, strings, code == 2)
  return algorithms[code]
end

-- The earliest that the usage can be down to `target`. Below zero, the calls ahead need more than
-- the capacity, and what they have yet to take must come back too.
local function turn_at(state, target)
  local algorithm = state.algorithm
  if target >= 0 then return algorithm.free_at(state, target) end
  local idle_at = state.used > 0 and algorithm.free_at(state, 0) or state.clock
  local windows = algorithm.is_bucket and -target / state.pace
    or math.floor((-target - 1) / state.capacity)
  return math.min(idle_at + math.max(math.floor(windows * state.per), 1), 2 ^ 52)
end

-- Writes the state if it changed, and answers its record. It works out `retry_after` unless given.
local function finish(state, changed, granted, stamp, retry_after)
  local algorithm, used, pause = state.algorithm, state.used, state.pause
  local capacity, cost = state.capacity, state.cost
  if algorithm.slots then
    answers[#answers + 1] = algorithm.slots.answer(granted, used, state.pace)
    return
  end
  if pause > 0 then
    stamp = (pause - now) * 32 + (state.steps > 0 and load_lockout().strikes_behind(state) or 0)
  end

  local idle_at = used > 0 and algorithm.free_at(state, 0) or 0
  if pause > idle_at then idle_at = pause end

  if changed then
    local last = idle_at > 0 and idle_at or state.clock
    if last > now then
      algorithm.save(state, format('%d', (last + -last % 1000) / 1000))
    else
      algorithm.erase(state)
    end
  end

  -- Waits run from the real time: after a step back, the clock has to catch up first.
  if not retry_after and cost > 0 and cost <= capacity then
    local target = capacity - cost - state.ahead
    local fits_at = used > target and turn_at(state, target) or 0
    if pause > fits_at then fits_at = pause end
    if fits_at > 0 then retry_after = fits_at - now end
  end

  local reset_after = idle_at > 0 and idle_at - now or 0
  answers[#answers + 1] = pack(ANSWER, granted, pause > 0 and -1 - used or used, reset_after,
    retry_after or 0, state.generation, stamp)
end

local function put_off(count)
  for _ = 1, count do answers[#answers + 1] = pack(ANSWER, -1, 0, 0, 0, 0, 0) end
  return offset
end

-- How many of `calls` this budget alone has room for.
local function fitting(state, calls)
  local cost, room = state.cost, (state.room or state.capacity - state.used) - state.ahead
  if cost == 0 then return calls end
  if state.pause > 0 or room < cost then return 0 end
  if calls * cost <= room then return calls end
  return (room - room % cost) / cost
end

-- This budget has refused a call, whatever the others would have said. Returns whether it changed.
local function note_refusal(state)
  local algorithm = state.algorithm
  if state.steps == 0 or state.pause > 0 or state.cost > state.capacity then return false end
  if state.used + state.cost <= state.capacity then return false end -- it is only not its turn
  load_lockout().strike(state, algorithm.free_at(state, state.capacity - state.cost))
  return true
end

-- A sixteenth of the room leaves plenty for other processes. Leased permits come back late, so
-- once half of the budget is gone they must be spent sooner. Only the first 32nd of the budget
-- may be held for longer than a tenth of the window.
local function lease(state, life)
  local room = state.pause > 0 and 0 or state.capacity - state.used - state.ahead
  local granted = math.min(state.cost, math.floor(room / 16))
  if granted < 2 then return finish(state, false, 0, 0, 0) end
  if room < state.used then
    life = math.min(life, math.floor(state.per / 50))
  elseif (state.used + granted) * 32 > state.capacity then
    life = math.min(life, math.floor(state.per / 10))
  end
  local stamp = state.algorithm.charge(state, granted, state.clock + life, generation)
  finish(state, true, granted, stamp, life)
end

local function amend(state, action, argument, ...)
  local changed, restored = false, 0
  if not state.algorithm.slots then
    amendments = amendments or import('amend')(import('history')(strings), load_lockout)
    changed, restored = amendments[AMENDMENTS[action - REFUND + 1]](state, argument, generation, ...)
  elseif action == REFUND then
    state.algorithm.refund(state, argument)
  end
  finish(state, changed, restored or 0, 0, 0)
end

-- Answers the operation at `start`, and returns where the next one starts.
return function(start, unused_generation)
  offset, generation = start, unused_generation
  local count, action, more, argument, code, flags, _, is_too_deep = 0
  repeat
    count = count + 1
    local state = states[count]
    if not state then
      state = {
        algorithm = false, key = 0, shadow = 0, per = 0, pace = 0, capacity = 0, cost = 0,
        generation = 0, clock = 0, pause = 0, used = 0, steps = 0, room = false,
        strikes_key = false, history_key = false, queue_key = false, ticket = 0, ahead = 0,
      }
      states[count] = state
    end
    action, more, state.key, code, flags, _, state.per, state.pace, state.capacity, state.cost,
      argument, offset = read(RECORD, request, offset)
    state.shadow, state.steps, state.room, state.strikes_key, state.history_key =
      flags % 2, 0, false, false, false
    if flags % HAS_HISTORY >= HAS_STRIKES then
      state.strikes_key, state.steps, state.steps_at = read('<HB', request, offset)
      offset = state.steps_at + 8 * state.steps
    end
    if flags % WAITS >= HAS_HISTORY then state.history_key, offset = read('<H', request, offset) end
    state.ticket, state.ahead = 0, 0
    if flags >= WAITS then
      queue = queue or import('queue')(now, strings)
      offset = queue.enter(state, request, offset)
    end
    local algorithm = algorithms[code] or algorithm_for(code)
    state.algorithm = algorithm
    if algorithm.load(state) then is_too_deep = true end
    if state.pause <= state.clock then state.pause = 0 end
  until more == 0
  local numbers
  if action >= REFUND then
    numbers = { read('<B' .. string.rep('d', string.byte(request, offset)), request, offset) }
    offset = table.remove(numbers)
    -- Whatever may clear a budget comes with the key of its strikes.
    local check = states[1].strikes_key and states[1].algorithm.is_too_deep
    is_too_deep = is_too_deep or check and check(states[1], MAX_USED)
  end
  if is_too_deep then return put_off(count) end

  if action == TAKE or action == CHECK or action == PEEK then
    -- All or nothing: the tightest enforcing budget says how many calls any of them is charged.
    local calls = argument
    for index = 1, count do
      if states[index].shadow == 0 then calls = fitting(states[index], calls) end
    end
    for index = 1, count do
      local state = states[index]
      local check, wanted = state.algorithm.is_too_deep, state.used + (calls + 1) * state.cost
      if check and check(state, wanted + state.ahead - state.capacity) then return put_off(count) end
    end
    for index = 1, count do
      local state = states[index]
      local granted = state.shadow == 0 and calls or fitting(state, calls)
      local amount = action == TAKE and granted * state.cost or 0
      local refuses = granted < argument and action ~= PEEK and fitting(state, argument) < argument
      local stamp = amount > 0 and state.algorithm.charge(state, amount, state.clock, generation)
      if amount > 0 and state.ticket > 0 then queue.serve(state, amount) end
      finish(state, refuses and note_refusal(state) or stamp, granted, stamp or 0)
    end
  elseif action == LEASE then
    lease(states[1], argument)
  else
    amend(states[1], action, argument, unpack(numbers, 2))
  end
  return offset
end
