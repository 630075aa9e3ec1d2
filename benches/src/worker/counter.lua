-- The usual counter, one script a call.
-- KEYS: the counter. ARGV: the limit, the window in milliseconds.
-- Reply: whether the call is admitted, the permits left, milliseconds until the window ends.
local limit = tonumber(ARGV[1])
local used = redis.call('INCR', KEYS[1])
if used == 1 then
  redis.call('PEXPIRE', KEYS[1], ARGV[2])
end
return { used <= limit and 1 or 0, limit - used, redis.call('PTTL', KEYS[1]) }
