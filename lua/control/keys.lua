-- The keys of the control scripts. Each is given all of these KEYS, so that they stay together
-- behind a proxy that goes by the first key. Records are lines of text, and all but NEWS,
-- RESTORER, PLANS and PULSE are sorted sets. Times are microseconds, and a revision is the time of
-- its change.
--
--   LOG        each change, by revision: IDENTITY \t ends \t revision \t what the client wrote
--   OVERRIDES  the latest change to each IDENTITY that has not been ended, all at score 0
--   PROCESSES  each process, by when it last synced
--   REVISIONS  each process, by the revision that it obeys
--   NEWS       when CALLERS or RESETS last changed; when data was last found lost; when the
--              processes were counted, their number, and how many of them are of version 0.1
--   COUNTS     a limit's name, the start of 5 seconds, and its calls by outcome; by that start
--   REPORTS    each process with the number of its last statistics, by when those came
--   QUOTAS, MET, SUBJECTS   records that only clients read, by when they were last reported
--   LASTING    the QUOTAS of long windows and lockouts, by when those end
--   CALLERS    who calls each limit, as callers.lua describes
--   RESETS     the last resets and resumes, by when they were announced
--   OWING      each process that has yet to charge an outage, by the permits
--   RESTORER   the process that is putting the overrides back, and its revision
--   PLANS      which plans are in force, as plans.lua describes
--   PLAN_USES  each plan's limit that has been called, by when that no longer counts
--   ALERTS     the alerts that nobody has acknowledged, as alerts.lua describes
--   PULSE      when the processes were counted, and the start and end of the last gap in that

local LOG, OVERRIDES, PROCESSES, REVISIONS, NEWS, COUNTS, QUOTAS, MET, SUBJECTS, REPORTS, CALLERS,
  RESETS, OWING, RESTORER, LASTING, PLANS, PLAN_USES, ALERTS, PULSE = unpack(KEYS)
local CONTROL_KEYS, SECOND = 19, 1000000
local LIVE, HISTORY, LONGEST = 3.5 * SECOND, 900 * SECOND, 367 * 86400 * SECOND
local MAX_LOG, MAX_RESETS = 1000, 1000
local NEWS_WORDS = '^(%d+) (%d+) (%d+) (%d+) (%d+)'

local call = redis.call
local time = call('TIME')
local now = time[1] * SECOND + time[2]

