-- Reads and replaces the plans. PLANS holds the HEAD of those in force: their version, their digest
-- and their number of pages. Each page is a string, whose key follows the control keys.
--
-- ARGV   head                                  replies with the HEAD
--        use, lines of a span and a record     notes entries that calls have used
--        get, HEAD                             replies with the page
--        put, HEAD, text                       writes a page of plans that are to replace HEAD
--        commit, HEAD, the new HEAD, the number of its pages, the IDENTITY and the rest of a record
--            for the LOG. The new pages come before the old. Replies with the revision.
-- Reply  nothing, if HEAD is no longer in force.

local UNCOMMITTED = 600 * SECOND

local action, first_page = ARGV[1], CONTROL_KEYS + 1

if action == 'use' then
  remove(PLAN_USES, call('ZRANGE', PLAN_USES, '-inf', whole(now), 'BYSCORE', 'LIMIT', '0', '2000'))
  add_lasting(PLAN_USES, ARGV[2])
  return ''
end

local head = call('MGET', PLANS)[1] or ''
if action == 'head' then return head end
if head ~= ARGV[2] then return '' end

if action == 'get' then
  local page = call('MGET', KEYS[first_page])[1]
  -- Without a HEAD, a process that has the plans puts them back. A viewer may not delete.
  if not page then redis.pcall('DEL', PLANS) end
  return page or ''
elseif action == 'put' then
  call('SET', KEYS[first_page], ARGV[3], 'PXAT', expiry(UNCOMMITTED))
  return '1'
end

local first_old = first_page + tonumber(ARGV[4])
for index = first_page, first_old - 1 do
  if call('PEXPIREAT', KEYS[index], expiry(LONGEST)) == 0 then return '' end
end
call('SET', PLANS, ARGV[3], 'PXAT', expiry(LONGEST))
if KEYS[first_old] then call('DEL', unpack(KEYS, first_old)) end
return (log_change(ARGV[5], 0, ARGV[6]))
