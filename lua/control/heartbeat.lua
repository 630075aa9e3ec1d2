-- In a large fleet, most syncs have nothing to tell and nothing to hear. This answers those as
-- sync.lua would, before Redis has made any function. The others renew the keys' expiry.

do
  local seen, registered_at = string.match(ARGV[5], '^(%d+) (%d+) %-1 0 0 %d 0 0\n\n$')
  if seen and #ARGV == 5 and ARGV[2] == '1' and ARGV[4] == '' then
    local process, obeyed, moment = ARGV[1], ARGV[3], string.format('%d', now)
    local text, plans = unpack(call('MGET', NEWS, PLANS))
    local changed_at, lost_at, counted_at, live, older = string.match(text or '', NEWS_WORDS)
    if changed_at == seen and math.abs(now - counted_at) < SECOND
      and tonumber(call('ZRANGE', LOG, '-1', '-1', 'WITHSCORES')[2] or 0) == tonumber(obeyed)
      and call('ZADD', PROCESSES, 'XX', 'CH', moment, process) == 1 then
      call('ZADD', REVISIONS, 'XX', obeyed, process)
      return string.format('%s %s %s %s 0\t\n%s! %s %s %s 0 %s 0 0 0', moment, live, obeyed, obeyed,
        plans and '= ' .. plans .. '\n' or '', seen, registered_at, older, lost_at)
    end
  end
end

