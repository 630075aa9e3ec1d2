-- Decides a batch of operations, in order, at one reading of the clock.
--
-- KEYS     every budget that the batch touches, each once.
-- ARGV[1]  a random number, then one RECORD for each budget of each operation:
--            action     one of the constants in operation.lua
--            more       1 if the next record belongs to the same operation
--            key        an index into KEYS
--            algorithm  1 counter, 2 fixed window, 3 sliding, 4 token bucket
--            shadow     1 if this budget is counted but refuses nothing
--            per        the window
--            pace       sliding: the length of a slice; bucket: tokens gained each `per`
--            capacity   the most that may be in use
--            cost, argument   see the actions
--          A refund's record is followed by the RECEIPT of its grant.
-- Reply    one string, with an ANSWER for each record:
--            granted, used, reset_after, retry_after (of one more call), generation, stamp
--          During a pause, `used` is sent as -1 - used. If `granted` is -1, the script has not run
--          the operation, because it has done as much work as one script may: send it again.
--
-- Times are microseconds. Every number is an integer below 2^53, so doubles hold it exactly.

local shortcut, operation, window, sliding, bucket = ...

local TAKE, FIXED_WINDOW, SLIDING = 1, 2, 3
local RECORD = '<BBHBBddddd'

local call, read = redis.call, struct.unpack

local time = call('TIME')
local now = time[1] * 1000000 + time[2]

local request, answers = ARGV[1], {}
local generation, offset = read('<d', request)
local values, decide

-- The value of each key. MGET reads a key of another type as missing, and SET then replaces it.
local function strings()
  values = values or call('MGET', unpack(KEYS))
  return values
end

local admit_to_window, admit_to_log = shortcut(now, strings)

while offset <= #request do
  local action, more, key, code, shadow, per, pace, capacity, cost, calls, following =
    read(RECORD, request, offset)
  generation = generation + 1

  local answer
  if action == TAKE and more + shadow == 0 and cost > 0 then
    if code <= FIXED_WINDOW then
      answer = admit_to_window(key, per, code == FIXED_WINDOW, capacity, cost, calls, generation)
    elseif code == SLIDING then
      answer = admit_to_log(key, per, pace, capacity, cost, calls, generation)
    end
  end

  if answer then
    answers[#answers + 1], offset = answer, following
  else
    decide = decide or operation(now, strings, answers, window, sliding, bucket)
    offset = decide(offset, generation)
  end
end

return table.concat(answers)
