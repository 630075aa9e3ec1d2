-- The usual semaphore: a sorted set of holders, by when they took their slot. `ZREM` frees one.
-- KEYS: the set. ARGV: the slots, a slot's life in milliseconds, an id for this holder.
-- Reply: whether the slot is taken.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - ARGV[2])
if redis.call('ZCARD', KEYS[1]) >= tonumber(ARGV[1]) then
  return 0
end
redis.call('ZADD', KEYS[1], now, ARGV[3])
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return 1
