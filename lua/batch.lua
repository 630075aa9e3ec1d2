-- Decides a batch of operations, in order, at one reading of the clock.
--
-- KEYS     every budget that the batch touches, each once.
-- ARGV[1]  a random number, then one RECORD for each budget of each operation:
--            action     one of the constants in operation.lua
--            more       1 if the next record belongs to the same operation
--            key        an index into KEYS
--            algorithm  1 counter, 2 fixed window, 3 sliding, 4 token bucket, 5 slots, 6 reported
--            flags      1 if this budget is counted but refuses nothing, plus 2 if the key of its
--                       strikes is given, plus 4 if that of its history is, plus 8 if the call waits
--            alike      how many of the next records differ only in that each has the next key;
--                       0 unless it is a plain TAKE of one call on a window
--            per        the window; slots: how long they last unless renewed
--            pace       sliding: the length of a slice; bucket: tokens gained each `per`; slots: the
--                       holder; fixed window: 0, or the start of a calendar period that lasts `per`
--            capacity   the most that may be in use
--            cost, argument   see the actions
--          Then come, as the flags say: the index of the strikes' key, the number of a lockout's
--          steps, and each step; the index of the history's key; the index of the queue's key, the
--          process's ticket or 0, the call's priority and age, and a byte that counts the marks which
--          follow and replace the ticket's, or is 255. An action of amend.lua ends with a byte that
--          counts its further numbers, and those numbers.
-- Reply    one string, with an ANSWER for each record, and then the time:
--            granted, used, reset_after, retry_after (of one more call), generation, stamp
--          During a pause, `used` is sent as -1 - used, and `stamp` is 32 times what is left of
--          the pause, plus the strikes (at most 16) if it is a lockout.
--          If `granted` is -1, the script has not run the operation, because it has done as much work
--          as one script may, or is not in that calendar period: send it again.
--          A record of a run that is `alike` may instead get six bytes of padding and its key's new
--          value. Its call was admitted, and another would be.
--
-- Times are microseconds. Every number is an integer below 2^53, so doubles hold it exactly.

local shortcut, operation, window, sliding, bucket, slots_chunk, lockout, history, amend, queue,
  reported = ...

local TAKE, LEASE, REPORT = 1, 4, 5
local FIXED_WINDOW, SLIDING, SLOTS, WAITS = 2, 3, 5, 8
local RECORD, RECORD_SIZE = '<BBHBBBddddd', 47

local call, read = redis.call, struct.unpack

local time = call('TIME')
local now = time[1] * 1000000 + time[2]

local request, answers = ARGV[1], {}
local generation, offset = read('<d', request)
local values, decide, slots

-- The value of each key. MGET reads a key of another type as missing, and SET then replaces it.
local function strings()
  values = values or call('MGET', unpack(KEYS))
  return values
end

local function load_slots()
  slots = slots or slots_chunk(now, strings)
  return slots
end

local admit_to_window, admit_to_log, admit_run = shortcut(now, strings, answers)

while offset <= #request do
  local action, more, key, code, flags, alike, per, pace, capacity, cost, calls, following =
    read(RECORD, request, offset)
  generation = generation + 1

  if flags == WAITS then
    -- Where nobody waits, a first try is an ordinary call.
    local queue_key, ticket, _, _, _, after = read('<HdddB', request, following)
    if ticket == 0 and not strings()[queue_key] then flags, following = 0, after end
  end

  local run, answer = alike > 0 and admit_run(key, key + alike, capacity, cost) or 0
  if run == 0 and action == TAKE and more + flags == 0 and cost > 0 then
    if code <= FIXED_WINDOW then
      local start = code == FIXED_WINDOW and pace
      answer = admit_to_window(key, per, start, capacity, cost, calls, generation)
    elseif code == SLIDING then
      answer = admit_to_log(key, per, pace, capacity, cost, calls, generation)
    elseif code == SLOTS then
      answer = (slots or load_slots()).admit(key, pace, capacity, cost, calls, per)
    end
  elseif action == LEASE and flags < 2 and cost >= 2 then
    -- Within the first 32nd of the budget, a lease is granted as it was asked for.
    local life, share = calls, capacity / 32
    if code <= FIXED_WINDOW then
      local start = code == FIXED_WINDOW and pace
      answer = admit_to_window(key, per, start, share, 1, cost, generation, life)
    elseif code == SLIDING then
      answer = admit_to_log(key, per, pace, share, 1, cost, generation, life)
    end
  elseif action == REPORT then
    local held = (slots or load_slots()).report(key, pace, cost, calls, 0, per)
    answer = slots.answer(0, held, pace)
  end

  if run > 0 then
    offset = offset + run * RECORD_SIZE
  elseif answer then
    answers[#answers + 1], offset = answer, following
  else
    decide = decide or operation(now, strings, answers, window, sliding, bucket, load_slots, lockout,
      history, amend, queue, reported)
    offset = decide(offset, generation)
  end
end

answers[#answers + 1] = struct.pack('<d', now)
return table.concat(answers)
