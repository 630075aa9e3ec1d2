-- The actions that change a budget outside a call, and keep its history.
--
-- Each takes the state, the record's `argument`, a new generation and the numbers that follow the
-- record. It returns whether the budget changed, and the answer's `granted`. For those that restore,
-- that is how much they put back.

local history, load_lockout = ...

local MAX_USED, SECOND = 1e15, 1000000
-- Usage on a window this short is never restored, so its refunds need no history.
local MINUTE = 60 * SECOND

local max, min = math.max, math.min

local function idle_at(state)
  return state.used > 0 and state.algorithm.free_at(state, 0) or state.clock
end

local function past_of(state)
  return history.load(state.history_key)
end

-- Until when a process may remember how the budget stands now. A missing key may have been lost.
local function remembered_until(state)
  local usage = state.used > 0 and idle_at(state) or state.clock + state.per
  return max(usage, state.pause, state.clock + MINUTE)
end

local function owe(state, amount, generation, ends)
  amount = min(amount, MAX_USED - state.used)
  if amount > 0 then state.algorithm.owe(state, amount, generation, ends) end
  return amount > 0
end

-- Brings the usage up to a count that is kept elsewhere. That covers the calls that Redis may have
-- lost, so what a process puts back of them must not come on top.
local function owe_up_to(state, total, generation, ends)
  local before = state.used
  if not owe(state, total - before, generation, ends) then return false end
  if state.per > MINUTE then
    local past = past_of(state)
    if past.base_in ~= state.generation then
      past.base, past.base_in, past.lost = 0, state.generation, history.ANY
    end
    past.base = past.base + state.used - before
    history.save(past, remembered_until(state))
  end
  return true
end

local function give_back(state, past, amount, stamp, noted_as)
  if past.floor_in == state.generation and stamp <= past.floor_until then
    amount = max(min(amount, state.used - past.floor), 0)
  end
  local expires = state.per > MINUTE and amount > 0 and idle_at(state)
  state.algorithm.refund(state, amount, stamp)
  if expires then
    history.add_refund(past, state.clock, noted_as, amount)
    past.left, past.left_in, past.left_until = state.used, state.generation, idle_at(state)
    history.save(past, expires)
  end
  return amount
end

-- Takes usage away that processes may have heard of, without their taking that for a loss.
local function explain(state, past)
  if state.used == 0 then return end
  history.add_refund(past, state.clock, state.generation, state.used)
  past.left_until = 0
  history.save(past, idle_at(state))
end

-- A counter that opened after a loss ends later than the one that was lost.
local function move_end(state, past, ends)
  if not state.algorithm.is_counter or state.used == 0 or state.ends == ends then return false end
  explain(state, past)
  state.ends = ends
  return true
end

-- The grant may have been lost, or reset. Only if its generation has been put back was it surely
-- lost, and the refund comes off that. The rest comes off whatever a process has yet to put back.
local function refund_missing(state, past, amount, granted_in, ends)
  local given = 0
  if state.used > 0 and granted_in == past.lost and past.base_in == state.generation then
    given = give_back(state, past, min(amount, past.base), ends, history.ANY)
    past.base = past.base - given
  end
  if past.unapplied_in ~= granted_in then past.unapplied, past.unapplied_in = 0, granted_in end
  past.unapplied = past.unapplied + amount - given
  history.save(past, ends)
  return given > 0
end

local amend = {}

function amend.refund(state, amount, _, granted_in, stamp)
  if granted_in ~= state.generation then
    local still_counts = state.algorithm.ends_at_once and state.per > MINUTE and stamp > state.clock
    return still_counts and refund_missing(state, past_of(state), amount, granted_in, stamp)
  end
  if state.used == 0 then return false end
  give_back(state, past_of(state), amount, stamp, granted_in)
  return true
end

function amend.owe(state, _, generation)
  return owe(state, state.cost, generation)
end

function amend.cap_remaining(state, left, generation)
  local algorithm, floor = state.algorithm, state.capacity - left
  local changed = owe_up_to(state, floor, generation)
  if floor > 0 and state.used > 0 then
    local past, last_stamp = past_of(state), algorithm.last_stamp(state)
    if algorithm.ends_at_once and past.floor_in == state.generation then
      floor = max(floor, past.floor)
    end
    past.floor, past.floor_in, past.floor_until = floor, state.generation, last_stamp
    history.save(past, max(idle_at(state), algorithm.ends_at_once and 0 or last_stamp + state.per))
  end
  return changed
end

function amend.raise(state, ends, generation)
  if ends > 0 and ends <= state.clock then return false end
  ends = ends > 0 and min(ends, state.clock + state.per) or nil
  local has_moved = ends and move_end(state, past_of(state), ends)
  return owe_up_to(state, state.cost, generation, ends) or has_moved
end

function amend.follow(state, ...)
  return state.algorithm.report(state, ...)
end

function amend.pause(state, span)
  if span > 0 then state.pause = max(state.pause, state.clock + span) end
  return true
end

-- Returns when nobody remembers the strikes any more.
local function forgive(state, past, at)
  local pause = state.pause
  local forgotten = state.strikes_key and load_lockout().forgive(state) or 0
  -- A process that has no lockout in its code takes one for a plain pause.
  if state.pause ~= pause then past.resumed_at = max(past.resumed_at, at) end
  return forgotten
end

local function reset(state, past, asked_at)
  local expires = max(remembered_until(state), forgive(state, past, state.clock))
  state.algorithm.clear(state)
  past.reset_at, past.reset_asked_at, past.base = state.clock, asked_at, 0
  history.save(past, expires)
  return true
end

-- A budget that exists only to be written and deleted comes without the key of its history.
function amend.reset(state)
  if state.history_key then return reset(state, past_of(state), state.clock) end
  state.algorithm.clear(state)
  return true
end

function amend.resume(state)
  if state.history_key then
    local past = past_of(state)
    past.resumed_at = state.clock
    history.save(past, max(state.pause, state.clock + MINUTE))
  end
  -- Writing a calendar period would fix its end.
  local changes = state.pause > 0 or not (state.algorithm.ends_at_once and state.pace > 0)
  state.pause = 0
  return changes
end

-- One that comes again, or after a newer one, does nothing. It answers when the last one landed.
function amend.late_reset(state, asked_at)
  local past = past_of(state)
  if asked_at <= past.reset_asked_at then return false, past.reset_at end
  return reset(state, past, min(asked_at, state.clock))
end

-- A sender numbers its running totals, and says which of them Redis has confirmed.
function amend.late_charge(state, confirmed, generation, id, serial, confirmed_serial, spent_at, ends)
  local past = past_of(state)
  if ends <= state.clock or spent_at <= past.reset_asked_at then return false end
  local last_serial, charged = history.swap_late(past, id, serial, state.cost)
  if last_serial >= serial then return false end
  if last_serial <= confirmed_serial then charged = confirmed end
  history.save(past, ends)
  if state.cost >= charged then return owe(state, state.cost - charged, generation, ends) end
  if state.used == 0 then return false end
  -- It is a refund of what was charged, of which a bucket has refilled some since it was spent.
  local amount, stamp = charged - state.cost, state.algorithm.stamp_of(state, ends, spent_at)
  state.cost = charged
  give_back(state, past, amount, stamp, state.generation)
  return true
end

local function note_restored(state, past, heard_at, expires)
  past.restored_at = max(past.restored_at, heard_at)
  history.save(past, max(expires, remembered_until(state)))
end

-- The usage was `cost` at `heard_at`. What it lacks of that now, and no refund or reset explains,
-- has been lost. In another generation all usage came after the loss, and so counts on top.
function amend.restore_usage(state, written_at, generation, heard_in, heard_at, ends, least,
  least_until, rolled_back)
  local past, algorithm = past_of(state), state.algorithm
  if ends <= state.clock or heard_at <= past.reset_at then return false end
  local refunded = history.refunded_since(past, heard_at, heard_in)
  local is_same = state.used > 0 and state.generation == heard_in
  if refunded > 0 and not is_same and past.left_in == heard_in and past.left_until > state.clock then
    -- The sum may count refunds that had been heard of. What the last one left is exact.
    state.cost = max(state.cost - refunded, min(state.cost, past.left))
    refunded, ends = 0, min(ends, past.left_until)
  end
  if past.unapplied_in == heard_in then refunded = refunded + past.unapplied end
  local base = state.used > 0 and past.base_in == state.generation and past.base or 0
  local lost = state.cost - refunded - (is_same and state.used or base)
  if algorithm.lost then
    -- Redis has gone back to before then, another process has found a loss since, or the key holds
    -- less than surely still counts.
    local is_sure = rolled_back == 1 or heard_at < past.found_at
      or state.clock <= least_until and least - refunded > (is_same and state.used or 0)
    lost = algorithm.lost(state, lost, refunded, is_same, written_at, ends, is_sure, heard_at)
  end
  if lost <= 0 then
    local is_covered = base > 0 and past.lost == history.ANY and state.cost > refunded
    if is_same or not (is_covered and algorithm.ends_at_once) then return false end
    -- `owe_up_to` has put it all back, but knew neither the lost window's end nor its generation.
    move_end(state, past, ends)
    past.lost = heard_in
    history.save(past, remembered_until(state))
    return true
  end
  if not is_same then move_end(state, past, ends) end
  owe(state, lost, generation, ends)
  if not is_same then past.base, past.base_in, past.lost = base + lost, state.generation, heard_in end
  past.found_at = state.clock
  note_restored(state, past, heard_at, ends)
  return true, lost
end

-- With `strikes`, the pause is a lockout, and may have ended.
function amend.restore_pause(state, ends, _, heard_at, strikes)
  local past, expires = past_of(state), 0
  if strikes > 0 then
    if heard_at <= past.reset_at then return false end
    expires = load_lockout().restore(state, strikes, ends)
  end
  local is_lost = ends > max(state.clock, state.pause) and heard_at > past.resumed_at
  if is_lost then state.pause = ends end
  if not is_lost and expires == 0 then return false end
  note_restored(state, past, heard_at, expires)
  return is_lost, 1
end

-- Redis has lost a reset if the history lacks it. What it ended may be back, from a snapshot or
-- from a process that had not heard of the reset.
function amend.restore_reset(state, at, generation, ended, lockout_ends)
  local past = past_of(state)
  if at <= past.reset_at then return false end
  local expires = remembered_until(state)
  local was_restored = 0 < past.restored_at and past.restored_at <= at
  local has_usage = state.used > 0 and (was_restored or state.generation == ended)
  local has_strikes = load_lockout().has_strikes(state, was_restored and math.huge or lockout_ends)
  if has_strikes then expires = max(expires, forgive(state, past, state.clock)) end
  if has_usage then
    -- What has been put back on top of the old copy was spent after the reset, and stays.
    local has_newer = min(past.restored_at, past.found_at) > at and past.base_in == state.generation
    local newer, ends = has_newer and min(past.base, state.used) or 0, idle_at(state)
    explain(state, past)
    state.algorithm.clear(state)
    if owe(state, newer, generation, ends) and state.algorithm.ends_at_once then state.ends = ends end
    past.base, past.base_in = newer, state.generation
  end
  past.reset_at, past.reset_asked_at = has_strikes and state.clock or at, max(past.reset_asked_at, at)
  history.save(past, max(expires, lockout_ends))
  return has_usage or has_strikes, (has_usage or has_strikes) and 1
end

function amend.restore_resume(state, at, _, pause_ends)
  local past = past_of(state)
  if at <= past.resumed_at then return false end
  local was_restored = 0 < past.restored_at and past.restored_at <= at
  local is_back = state.pause > 0 and (was_restored or state.pause == pause_ends)
  past.resumed_at = is_back and state.clock or at
  history.save(past, max(state.pause, pause_ends, state.clock + MINUTE))
  if is_back then state.pause = 0 end
  return is_back, is_back and 1
end

return amend
