-- Puts back one page of the overrides that a process obeys, after Redis has lost them.
--
-- ARGV   the process; the revision that it obeys; the IDENTITY after which the page starts, and the
--        one with which it ends, or nothing at either end; its records, one to a line.
-- Reply  how many overrides that changed; or -1 if another process, which knows as much, has the job.
--
-- The last page leaves two lines in the LOG. `restored`, at the process's revision, tells those that
-- know no more to leave the job alone. `reload`, a change like any other, has them fetch everything.

local TURN = 2 * SECOND

local process, revision, after, last = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]

local holder, its_revision = string.match(call('MGET', RESTORER)[1] or '', '^(.*) (%d+)$')
if holder and holder ~= process and tonumber(its_revision) >= revision then return '-1' end

-- Whatever has been changed since stands.
local is_settled = {}
for _, record in ipairs(since(LOG, revision + 1)) do
  if is_kind(record, 'restored') then return '-1' end
  is_settled[string.match(record, '^[^\t]*')] = true
end
call('SET', RESTORER, process .. ' ' .. whole(revision), 'PXAT', expiry(TURN))

local function identify(record)
  local identity, ends, made = string.match(record, '^([^\t]*)\t(%d+)\t(%d+)')
  return identity or '', tonumber(made) or 0, tonumber(ends) or 0
end

local wanted, revisions, stale, missing = {}, {}, {}, {}
for record in string.gmatch(ARGV[5], '[^\n]+') do
  local identity, made = identify(record)
  wanted[identity], revisions[identity] = record, made
end

local changed = 0
local from = after == '' and '-' or '(' .. after .. '\n'
local to = last == '' and '+' or '(' .. last .. '\n'
for _, record in ipairs(call('ZRANGE', OVERRIDES, from, to, 'BYLEX')) do
  local identity, made, ends = identify(record)
  if made > revision or made == revisions[identity] or is_settled[identity] then
    wanted[identity] = nil
  else
    stale[#stale + 1] = record
    if not wanted[identity] and ends > now then changed = changed + 1 end
  end
end
for identity, record in pairs(wanted) do
  if not is_settled[identity] then
    missing[#missing + 1] = '0'
    missing[#missing + 1] = record
  end
end
if #missing > 0 then add(OVERRIDES, LONGEST, unpack(missing)) end
remove(OVERRIDES, stale)

if last == '' then
  local function line(kind, at)
    return whole(at), kind .. ' * * *\t0\t' .. whole(at) .. '\t\t\t\t\t'
  end
  add(LOG, LONGEST, line('restored', revision))
  add(LOG, LONGEST, line('reload', math.max(now, latest_revision() + 1)))
end
return whole(changed + #missing / 2)
