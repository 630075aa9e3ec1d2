-- One process's heartbeat.
--
-- ARGV   the process; the revision that it obeys, or -1. With statistics, then: its records for MET
--        and SUBJECTS, its counts (lines of a name and numbers), and its records for QUOTAS.
-- Reply  lines: "now, live processes, revision, 1 if what follows is every override", then the
--        changes that the process has missed.

local HISTORY, BUCKET = 900 * SECOND, 5 * SECOND
local MAX_QUOTAS, MAX_SUBJECT_REPORTS = 4096, 128

local process, obeyed = ARGV[1], tonumber(ARGV[2])

local function forget_before(key, moment)
  local members = call('ZRANGE', key, '-inf', whole(moment), 'BYSCORE', 'LIMIT', '0', '2000')
  remove(key, members)
  return members
end

-- Once a second for the whole fleet, since the released ACL has no command that counts.
local function count_processes(is_new)
  local counted_at, live = string.match(call('MGET', CENSUS)[1] or '', '^(%d+) (%d+)$')
  counted_at, live = tonumber(counted_at), tonumber(live)
  if counted_at and math.abs(now - counted_at) < SECOND then
    if not is_new then return live end
    live = live + 1
  else
    remove(REVISIONS, forget_before(PROCESSES, now - LIVE))
    forget_before(COUNTS, now - HISTORY)
    forget_before(QUOTAS, now - HISTORY)
    forget_before(MET, now - 60 * SECOND)
    counted_at, live = now, #since(PROCESSES, now - LIVE)
  end
  call('SET', CENSUS, whole(counted_at) .. ' ' .. whole(live), 'PXAT', expiry(LIVE))
  return live
end

local function add_counts(lines)
  local bucket, known = whole(now - now % BUCKET), {}
  for _, member in ipairs(call('ZRANGE', COUNTS, bucket, bucket, 'BYSCORE')) do
    known[string.match(member, '^%S*')] = member
  end
  local old, new = {}, {}
  for name, numbers in string.gmatch(lines, '(%S+) ([^\n]+)') do
    if known[name] then
      local before = string.gmatch(string.sub(known[name], #name + #bucket + 2), '%d+')
      numbers = string.gsub(numbers, '%d+', function(calls)
        local earlier = before() or '0'
        return calls == '0' and earlier or whole(calls + earlier)
      end)
      old[#old + 1] = known[name]
    end
    new[#new + 1] = bucket
    new[#new + 1] = name .. ' ' .. bucket .. ' ' .. numbers
  end
  if #new > 0 then add(COUNTS, HISTORY, unpack(new)) end
  remove(COUNTS, old)
end

local function add_statistics(met, subjects, counts)
  local moment, quotas = whole(now), {}
  add(MET, 60 * SECOND, moment, met)
  add(SUBJECTS, 60 * SECOND, moment, subjects)
  keep_last(SUBJECTS, MAX_SUBJECT_REPORTS)
  add_counts(counts)
  for index = 6, #ARGV do
    quotas[#quotas + 1] = moment
    quotas[#quotas + 1] = ARGV[index]
  end
  if #quotas > 0 and add(QUOTAS, HISTORY, unpack(quotas)) > 0 then keep_last(QUOTAS, MAX_QUOTAS) end
end

-- The log is enough if it still holds the change that the process saw last.
local function missed_changes(revision)
  if revision == obeyed then return 0, {} end
  if obeyed > 0 and call('ZRANGE', LOG, ARGV[2], ARGV[2], 'BYSCORE')[1] then
    return 0, since(LOG, obeyed + 1)
  end
  return 1, call('ZRANGE', OVERRIDES, '0', '-1')
end

local is_new = add(PROCESSES, 2 * LIVE, whole(now), process) > 0
add(REVISIONS, 2 * LIVE, ARGV[2], process)
local live, revision = count_processes(is_new), latest_revision()
if ARGV[3] then add_statistics(ARGV[3], ARGV[4], ARGV[5]) end

local is_whole, changes = missed_changes(revision)
local head = table.concat({ whole(now), whole(live), whole(revision), is_whole }, ' ')
return head .. '\n' .. table.concat(changes, '\n')
