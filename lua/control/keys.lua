-- What the control scripts share. Each is given all of these KEYS, so that they stay together
-- behind a proxy that goes by the first key. Records are lines of text, and all but CENSUS are
-- sorted sets. Times are microseconds, and a revision is the time of its change.
--
--   LOG        each change, by revision: IDENTITY \t ends \t revision \t what the client wrote
--   OVERRIDES  the latest change to each IDENTITY that has not been ended, all at score 0
--   PROCESSES  each process, by when it last synced
--   REVISIONS  each process, by the revision that it obeys
--   CENSUS     when the processes were last counted, and their number
--   COUNTS     a limit's name, the start of 5 seconds, and its calls by outcome; by that start
--   REPORTS    each process with the number of its last statistics, by when those came
--   QUOTAS, MET, SUBJECTS   records that only clients read, by when they were last reported

local LOG, OVERRIDES, PROCESSES, REVISIONS, CENSUS, COUNTS, QUOTAS, MET, SUBJECTS, REPORTS =
  unpack(KEYS)
local SECOND = 1000000
local LIVE = 3.5 * SECOND

local call = redis.call
local time = call('TIME')
local now = time[1] * SECOND + time[2]

local function whole(number)
  return string.format('%d', number)
end

local function latest_revision()
  return tonumber(call('ZRANGE', LOG, '-1', '-1', 'WITHSCORES')[2]) or 0
end

local function since(key, moment)
  return call('ZRANGE', key, whole(moment), '+inf', 'BYSCORE')
end

local function expiry(span)
  return whole(math.floor((now + span) / 1000))
end

-- Adds scores and members to a key, which is then kept for `span`. Returns how many were new.
local function add(key, span, ...)
  local added = call('ZADD', key, ...)
  call('PEXPIREAT', key, expiry(span))
  return added
end

local function remove(key, members)
  for first = 1, #members, 1000 do
    call('ZREM', key, unpack(members, first, math.min(first + 999, #members)))
  end
end

local function keep_last(key, count)
  remove(key, call('ZRANGE', key, '0', whole(-count - 1)))
end

