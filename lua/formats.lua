-- The bytes that the batch script takes, returns and stores. Every part of it starts with these.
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
--                       0 unless it is a plain TAKE of one call on a window or a log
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
--          A record that was granted all that it asked for may instead get its key's new WINDOW or
--          HEADER. No ANSWER starts like these. They hold the time, so a lone one is the whole reply.
--
-- Times are microseconds. Every number is an integer below 2^53, so doubles hold it exactly.

local RECORD, RECORD_SIZE, ANSWER = '<BBHBBBddddd', 47, '>dddddd'

-- A window's string: the tag, generation, clock, pause, used, and the window's end.
local WINDOW_TAG, WINDOW, WINDOW_SIZE = 0x0157, '>Hddddd', 42

-- A log is a sorted set whose scores are all 0, so its big-endian members sort by their bytes:
--   first  the HEADER: the tag, generation, clock, pause, used, the newest slice's stamp and count
--   then   a SLICE for each older one: stamp, count
local HEADER_TAG, HEADER, HEADER_SIZE = 0x0153, '>Hdddddd', 50
local SLICE, SLICE_SIZE = '>dd', 16
