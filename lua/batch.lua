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
--            granted, remaining, reset_after, retry_after (of one more call), generation, stamp
--
-- Times are microseconds. Every number is an integer below 2^53, so doubles hold it exactly.

local operation, window, sliding, bucket = ...

local TAKE, FIXED_WINDOW = 1, 2
local RECORD, ANSWER = '<BBHBBddddd', '<dddddd'
local TAG, VALUE, SIZE = 0x0157, '>Hddddd', 42 -- as in window.lua

local call, pack, read = redis.call, struct.pack, struct.unpack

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

while offset <= #request do
  local action, more, key, code, shadow, per, _, capacity, cost, calls, following =
    read(RECORD, request, offset)
  generation = generation + 1

  -- The commonest operation is a few calls that fit one counter. Admitting them here, as
  -- operation.lua would, costs Redis half as much.
  local answer
  if action == TAKE and code <= FIXED_WINDOW and more + shadow == 0 and cost > 0 then
    local value, used = (values or strings())[key], calls * cost
    local tag, born, clock, pause, before, ends
    if not value then
      born, ends = generation, (code == FIXED_WINDOW and now - now % per or now) + per
    elseif #value == SIZE then
      tag, born, clock, pause, before, ends = read(VALUE, value)
      local is_running = tag == TAG and pause == 0 and before > 0 and clock <= now and now < ends
      used = is_running and born + ends < 2 ^ 54 and used + before
    else
      used = false
    end
    if used and used <= capacity then
      values[key] = pack(VALUE, TAG, born, now, 0, used, ends)
      if value then
        -- A running window has its expiry, and setting one is the dearest part of SET.
        call('SETRANGE', KEYS[key], '0', values[key])
      else
        call('SET', KEYS[key], values[key], 'PXAT', string.format('%d', (ends + -ends % 1000) / 1000))
      end
      local retry_after = used + cost > capacity and ends - now or 0
      answer = pack(ANSWER, calls, capacity - used, ends - now, retry_after, born, ends)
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
