-- One process's heartbeat.
--
-- ARGV   the process; 1 if it is live, or 0 to be left out; the revision that it obeys, or -1; the
--        cursor, if it is fetching every override. With statistics, then: their number, its records
--        for MET and SUBJECTS, its counts (lines of a name and numbers), and its records for QUOTAS.
-- Reply  a line of "now, live processes, the revision that this reply reaches, the latest revision,
--        1 if this is a page of every override", a tab, and the cursor if more pages follow. Then
--        the changes that the process has missed, without their authors and reasons.

local HISTORY, BUCKET = 900 * SECOND, 5 * SECOND
local MAX_QUOTAS, MAX_SUBJECT_REPORTS = 4096, 128

-- Calls wait behind this script and its reply, so both stay small.
local PAGE, PAGE_BYTES = '1000', 64 * 1024

local process, is_live, obeyed, cursor = ARGV[1], ARGV[2] == '1', ARGV[3], ARGV[4]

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
    forget_before(REPORTS, now - HISTORY)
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

local function add_statistics(number, met, subjects, counts)
  local moment, quotas = whole(now), {}
  -- A process sends the same statistics until it has had a reply.
  if add(REPORTS, HISTORY, moment, process .. ' ' .. number) == 0 then return end
  call('ZREM', REPORTS, process .. ' ' .. whole(number - 1))
  add(MET, 60 * SECOND, moment, met)
  add(SUBJECTS, 60 * SECOND, moment, subjects)
  keep_last(SUBJECTS, MAX_SUBJECT_REPORTS)
  add_counts(counts)
  for index = 9, #ARGV do
    quotas[#quotas + 1] = moment
    quotas[#quotas + 1] = ARGV[index]
  end
  if #quotas > 0 and add(QUOTAS, HISTORY, unpack(quotas)) > 0 then keep_last(QUOTAS, MAX_QUOTAS) end
end

-- A plain search skips a long reason much faster than a pattern does.
local function shorten(record)
  local identity, ends, revision, value, at =
    string.match(record, '^([^\t]*)\t(%d+)\t(%d+)\t([^\t]*)\t()')
  at = at and string.find(record, '\t', at, true)
  at = at and string.find(record, '\t', at + 1, true)
  if not at then return nil end
  local short = identity .. '\t' .. ends .. '\t0\t' .. value .. '\t\t' .. string.sub(record, at)
  return short, tonumber(ends), tonumber(revision)
end

-- Returns as many of the records as fit a reply, and the last that it read if more may follow.
local function page(records, keeps_ended)
  local lines, bytes = {}, 0
  for index, record in ipairs(records) do
    local short, ends = shorten(record)
    if short and (keeps_ended or now < ends) then
      lines[#lines + 1], bytes = short, bytes + #short
    end
    if bytes >= PAGE_BYTES or index == tonumber(PAGE) then return lines, record end
  end
  return lines
end

-- The log is enough if it still holds the change that the process saw last.
local function missed_changes(latest)
  if cursor == '' then
    if latest == tonumber(obeyed) then return {}, latest, 0, '' end
    if call('ZRANGE', LOG, obeyed, obeyed, 'BYSCORE')[1] then
      local lines, last = page(since(LOG, obeyed + 1), true)
      return lines, last and select(3, shorten(last)) or latest, 0, ''
    end
  end
  local from = cursor == '' and '-' or '(' .. cursor .. '\n'
  local lines, last = page(call('ZRANGE', OVERRIDES, from, '+', 'BYLEX', 'LIMIT', '0', PAGE))
  return lines, latest, 1, last and string.match(last, '^[^\t]*') or ''
end

local is_new = false
if is_live then
  is_new = add(PROCESSES, 2 * LIVE, whole(now), process) > 0
  add(REVISIONS, 2 * LIVE, obeyed, process)
else
  call('ZREM', PROCESSES, process)
  call('ZREM', REVISIONS, process)
end
local live, latest = count_processes(is_new), latest_revision()
if ARGV[5] then add_statistics(ARGV[5], ARGV[6], ARGV[7], ARGV[8]) end

local changes, reached, is_whole, next_cursor = missed_changes(latest)
local head = table.concat({ whole(now), whole(live), whole(reached), whole(latest), is_whole }, ' ')
return head .. '\t' .. next_cursor .. '\n' .. table.concat(changes, '\n')
