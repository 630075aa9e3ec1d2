-- Reads a whole sliding log, for a process to work out the waits of refused calls by itself.
--
-- KEYS[1]  the log; formats.lua describes it.
-- Reply    one string: the time as a big-endian double, then every member in order.

local time = redis.call('TIME')
local members = redis.call('ZRANGE', KEYS[1], '0', '-1')
return struct.pack('>d', time[1] * 1000000 + time[2]) .. table.concat(members)
