-- One process's heartbeat.
--
-- ARGV   the process; 1 if it is live, or 0 to be left out; the revision that it obeys, or -1; the
--        cursor, if it is fetching every override; its STANDING. With statistics, then: their number,
--        its records for MET and SUBJECTS, its counts (lines of a name and numbers), its records for
--        LASTING (lines of a span and a record), and those for QUOTAS.
-- STANDING   a line of "the news that it has seen, when it registered, its uncharged permits or -1,
--        when Redis returned or 0, when it found data lost or 0, 1 if it can restore, 1 to check that
--        the board has lost nothing, 1 if it lacks the PLANS"; a line of its limits, to register; an
--        override that it obeys.
-- Reply  a line of "now, live processes, the revision that this reply reaches, the latest revision,
--        1 if this is a page of every override", a tab, and the cursor if more pages follow. Then
--        the changes that the process has missed, without their authors and reasons. Then lines of
--          !  the news, when it registered, processes of version 0.1, processes that have charged the
--             outage, the last loss, and 1 or 0 for each of: the board was lost; resets were missed;
--             the process is to restore the overrides
--          #  the callers' totals, if they have changed
--          >  each reset that it has missed
--          ~  the start and end of a gap in the PULSE that it has not heard of
--          =  the PLANS, if there are any

local BUCKET, WEEK = 5 * SECOND, 7 * 86400 * SECOND
local MAX_QUOTAS, MAX_SUBJECT_REPORTS = 4096, 128

-- Calls wait behind this script and its reply, so both stay small.
local PAGE, PAGE_BYTES, STEP, FETCHED_BYTES = 1000, 64 * 1024, 100, 640 * 1024

local process, is_live, obeyed, cursor = ARGV[1], ARGV[2] == '1', ARGV[3], ARGV[4]
local id = string.match(process, '^%S*')
local seen, registered_at, uncharged, returned_at, lost_at, restores, checks, lags, limits, witness =
  string.match(ARGV[5], '^(%d+) (%d+) (%S+) (%d+) (%d+) (%d) (%d) (%d)\n([^\n]*)\n(.*)')
seen, registered_at = tonumber(seen), tonumber(registered_at)

local function forget_before(key, moment)
  local members = call('ZRANGE', key, '-inf', whole(moment), 'BYSCORE', 'LIMIT', '0', '2000')
  remove(key, members)
  return members
end

local function pulse()
  local last, from, to = string.match(call('MGET', PULSE)[1] or '', '^(%d+) (%d+) (%d+)')
  return tonumber(last) or now, tonumber(from) or 0, tonumber(to) or 0
end

-- Every sync leaves the pulse less than a second old. So a process that did sync during a gap knows
-- that Redis has gone back to an older copy. The key has to last as long as such a copy may.
local function beat()
  local last, from, to = pulse()
  if now - last > 2 * SECOND then from, to = last, stamp_news() end
  last = math.max(last, now)
  call('SET', PULSE, string.format('%d %d %d', last, from, to), 'PXAT', expiry(WEEK))
end

-- Once a second for the whole fleet, since the documented ACL has no command that counts.
local function count_processes(joined)
  local it = news()
  if math.abs(now - it.counted_at) < SECOND then
    it.live, it.is_changed = math.max(it.live + joined, 0), it.is_changed or joined ~= 0
    return
  end
  beat()
  local gone = forget_before(PROCESSES, now - LIVE)
  remove(REVISIONS, gone)
  remove(OWING, gone)
  forget_before(COUNTS, now - HISTORY)
  forget_before(QUOTAS, now - HISTORY)
  forget_before(LASTING, now)
  forget_before(REPORTS, now - HISTORY)
  forget_before(MET, now - 60 * SECOND)
  callers.forget_lapsed()
  local live = since(PROCESSES, now - LIVE)
  it.counted_at, it.live, it.older, it.is_changed = now, #live, 0, true
  for _, other in ipairs(live) do
    -- From version 0.2, a third word follows the id and the name.
    if not string.find(other, ' %S* ') then it.older = it.older + 1 end
  end
end

-- Adds two lines of numbers. Most end in zeros, and there the other's text stands.
local function sum(new, old)
  if string.find(new, '^[0 ]*$') then return old ~= '' and old or new end
  local calls, new_rest = string.match(new, '^(%d+) ?(.*)')
  local earlier, old_rest = string.match(old, '^(%d*) ?(.*)')
  local rest = sum(new_rest, old_rest)
  return whole(calls + (tonumber(earlier) or 0)) .. (rest ~= '' and ' ' .. rest or '')
end

local function add_counts(lines)
  local bucket, known = whole(now - now % BUCKET), {}
  for _, member in ipairs(call('ZRANGE', COUNTS, bucket, bucket, 'BYSCORE')) do
    known[string.match(member, '^%S*')] = member
  end
  local old, new = {}, {}
  for name, numbers in string.gmatch(lines, '(%S+) ([^\n]+)') do
    if known[name] then
      numbers = sum(numbers, string.sub(known[name], #name + #bucket + 3))
      old[#old + 1] = known[name]
    end
    new[#new + 1] = bucket
    new[#new + 1] = name .. ' ' .. bucket .. ' ' .. numbers
  end
  if #new > 0 then add(COUNTS, HISTORY, unpack(new)) end
  remove(COUNTS, old)
end

local function add_statistics(number, met, subjects, counts, lasting)
  local moment, quotas = whole(now), {}
  -- A process sends the same statistics until it has had a reply.
  if add(REPORTS, HISTORY, moment, process .. ' ' .. number) == 0 then return end
  call('ZREM', REPORTS, process .. ' ' .. whole(number - 1))
  add(MET, 60 * SECOND, moment, met)
  add(SUBJECTS, 60 * SECOND, moment, subjects)
  keep_last(SUBJECTS, MAX_SUBJECT_REPORTS)
  add_counts(counts)
  if add_lasting(LASTING, lasting) > 0 then keep_last(LASTING, MAX_QUOTAS) end
  for index = 11, #ARGV do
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
  local short = identity .. '\t' .. ends .. '\t' .. revision .. '\t' .. value .. '\t\t'
    .. string.sub(record, at)
  return short, tonumber(ends), tonumber(revision)
end

-- The start of a range. Long reasons take time to read, though they are not sent.
local function fetch(key, from, to, by)
  local records, bytes = {}, 0
  repeat
    local found = call('ZRANGE', key, from, to, by, 'LIMIT', whole(#records), whole(STEP))
    for _, record in ipairs(found) do records[#records + 1], bytes = record, bytes + #record end
    records.has_more = #found == STEP
  until not records.has_more or #records >= PAGE or bytes >= FETCHED_BYTES
  return records
end

-- Returns as many of the records as fit a reply, and the last that it read if more may follow.
local function page(records, keeps_ended)
  local lines, bytes = {}, 0
  for index, record in ipairs(records) do
    local short, ends = shorten(record)
    if short and (keeps_ended or now < ends) then
      lines[#lines + 1], bytes = short, bytes + #short
    end
    if bytes >= PAGE_BYTES or index == #records and records.has_more then return lines, record end
  end
  return lines
end

local function has_kind(records, kind)
  for _, record in ipairs(records) do
    if is_kind(record, kind) then return true end
  end
  return false
end

-- A full log may have dropped the change that the process saw last, and any other has lost it.
local function has_lost_revision()
  local oldest = call('ZRANGE', LOG, whole(-MAX_LOG), whole(-MAX_LOG), 'WITHSCORES')[2]
  return not (oldest and tonumber(oldest) > tonumber(obeyed))
    and not has_kind(since(LOG, obeyed + 1), 'restored')
end

local function lacks_witness()
  return witness ~= '' and not with_identity(witness)[1]
end

-- The log is enough if it still holds the change that the process saw last. Returns nothing if the
-- process knows more than Redis.
local function missed_changes(latest)
  local can_restore = restores == '1' and tonumber(obeyed) > 0
  local is_loading = cursor ~= ''
  if not is_loading and latest == tonumber(obeyed) then
    if not lacks_witness() then return {}, latest, 0, '' end
    if can_restore then return end
  elseif not is_loading and call('ZRANGE', LOG, obeyed, obeyed, 'BYSCORE')[1] then
    local missed = fetch(LOG, whole(obeyed + 1), '+inf', 'BYSCORE')
    if not has_kind(missed, 'reload') then
      local lines, last = page(missed, true)
      return lines, last and select(3, shorten(last)) or latest, 0, ''
    end
  elseif not is_loading and can_restore and has_lost_revision() then
    return
  end
  local from = cursor == '' and '-' or '(' .. cursor .. '\n'
  local lines, last = page(fetch(OVERRIDES, from, '+', 'BYLEX'))
  return lines, latest, 1, last and string.match(last, '^[^\t]*') or ''
end

local function add_news(lines, is_wiped, lacks_overrides)
  local it, resets, charged = news(), {}, 0
  if it.changed_at ~= seen then
    local totals = callers.totals_since(is_wiped and 0 or seen)
    if totals then lines[#lines + 1] = '# ' .. totals end
    if seen > 0 then resets = since(RESETS, math.min(seen, it.changed_at) + 1) end
    if #resets > 0 then lines[#lines + 1] = '> ' .. table.concat(resets, '\n> ') end
    local _, from, to = pulse()
    if to > seen then lines[#lines + 1] = string.format('~ %d %d', from, to) end
  end
  if it.plans then lines[#lines + 1] = '= ' .. it.plans end
  if returned_at ~= '0' then
    charged = math.max(#since(PROCESSES, returned_at) - #call('ZRANGE', OWING, '0', '-1'), 0)
  end
  lines[#lines + 1] = string.format('! %d %d %d %d %d %d %d %d', it.changed_at, registered_at,
    it.older, charged, it.lost_at, is_wiped and 1 or 0, #resets >= MAX_RESETS and 1 or 0,
    lacks_overrides and 1 or 0)
end

local is_wiped = news().changed_at < seen
if registered_at > 0 and not is_wiped and (checks == '1' or news().changed_at ~= seen) then
  is_wiped = callers.registration(id) < registered_at
end
if is_wiped then registered_at = 0 end

local joined
if is_live then
  joined = add(PROCESSES, 2 * LIVE, whole(now), process)
  add(REVISIONS, 2 * LIVE, lags == '1' and '0' or obeyed, process)
else
  joined, limits, uncharged = -call('ZREM', PROCESSES, process), '', '0'
  call('ZREM', REVISIONS, process)
end
if limits ~= '' or not is_live then
  callers.register(id, limits)
  registered_at = is_live and now or 0
end
if uncharged == '0' then
  call('ZREM', OWING, process)
elseif uncharged ~= '-1' then
  add(OWING, 2 * LIVE, uncharged, process)
end
if tonumber(lost_at) > news().lost_at then
  news().lost_at, news().is_changed = tonumber(lost_at), true
end
count_processes(joined)
if ARGV[6] then add_statistics(unpack(ARGV, 6, 10)) end
save_news()

local latest = latest_revision()
local lines, reached, is_whole, next_cursor = missed_changes(latest)
local lacks_overrides = not lines
if lacks_overrides then lines, reached, latest, is_whole, next_cursor = {}, obeyed, obeyed, 0, '' end
add_news(lines, is_wiped, lacks_overrides)
local head = string.format('%d %d %d %d %d', now, news().live, reached, latest, is_whole)
return head .. '\t' .. next_cursor .. '\n' .. table.concat(lines, '\n')
