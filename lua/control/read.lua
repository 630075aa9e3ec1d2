-- Reads one page of the control keys, and writes nothing.
--
-- ARGV   a CURSOR; how far back the counts are wanted; the IDENTITY of each override to look up.
-- CURSOR a word for each part that is still wanted: its letter, and the lowest score. Within a part
--        there follow a tab, how many members of that score have been read, a tab, and the last one.
-- Reply  a line of "now, the latest revision", a tab and the next CURSOR, which is empty at the end.
--        Then each record, behind its part's letter and its score.

-- Calls wait behind this script. Each record counts for its length and this much more.
local PAGE_BYTES, RECORD_BYTES = 96 * 1024, 64
-- So much of a member tells it from its neighbours.
local MARK = 256

-- Each part's key, how many members to take at a time, and the age at which they no longer count.
local PARTS = {
  a = { ALERTS, 128 },
  c = { COUNTS, 128, tonumber(ARGV[2]) },
  k = { LASTING, 128, 0 },
  l = { LOG, 16 },
  m = { MET, 2, 60 * SECOND },
  p = { PROCESSES, 128, LIVE },
  q = { QUOTAS, 128, HISTORY },
  r = { REVISIONS, 128 },
  s = { SUBJECTS, 2, 60 * SECOND },
  u = { PLAN_USES, 128, 0 },
}

local lines, bytes = { '' }, 0

local function put(letter, score, record)
  lines[#lines + 1], bytes = letter .. ' ' .. score .. ' ' .. record, bytes + #record + RECORD_BYTES
end

-- These two return a cursor for their part, unless they have read it all.
local function read_overrides(last)
  repeat
    local from = last == '' and '-' or '(' .. last .. '\n'
    local found = call('ZRANGE', OVERRIDES, from, '+', 'BYLEX', 'LIMIT', '0', '16')
    for _, record in ipairs(found) do put('o', '0', record) end
    if #found < 16 then return end
    last = string.match(found[16], '^[^\t]*')
  until bytes >= PAGE_BYTES
  return 0, 0, last
end

local function read_by_score(letter, from, skip, last)
  local key, step, age = unpack(PARTS[letter])
  local function range(offset, count)
    return call('ZRANGE', key, whole(from), '+inf', 'BYSCORE', 'LIMIT', whole(offset), whole(count),
      'WITHSCORES')
  end
  if age then from = math.max(from, now - age) end
  -- If members have come or gone since the last page, it is better to repeat some than to miss one.
  if skip > 0 and string.sub(range(skip - 1, 1)[1] or '', 1, MARK) ~= last then skip = 0 end
  repeat
    local found, score = range(skip, step), nil
    for index = 1, #found, 2 do
      if found[index + 1] ~= score then
        score = found[index + 1]
        if tonumber(score) ~= from then from, skip = tonumber(score), 0 end
      end
      skip = skip + 1
      put(letter, score, found[index])
    end
    if #found < 2 * step then return end
    last = string.sub(found[#found - 1], 1, MARK)
  until bytes >= PAGE_BYTES
  return from, skip, last
end

-- When data was last found lost, and the permits that outages have left to charge.
local function read_troubles()
  local owing, permits = call('ZRANGE', OWING, '0', '-1', 'WITHSCORES'), 0
  for index = 2, #owing, 2 do permits = permits + owing[index] end
  put('x', '0', whole(news().lost_at) .. ' ' .. whole(permits))
end

local function read_page(words, skip, last)
  for letter, from, rest in string.gmatch(words, '(%a)(%-?%d+)()') do
    if letter == 'x' then
      from = read_troubles()
    elseif letter == 'o' then
      from, skip, last = read_overrides(last)
    else
      from, skip, last = read_by_score(letter, tonumber(from), tonumber(skip) or 0, last)
    end
    if from then
      return table.concat({ letter .. whole(from) .. string.sub(words, rest), skip, last }, '\t')
    end
    if bytes >= PAGE_BYTES then return string.sub(words, rest + 1) end
    skip, last = 0, ''
  end
  return ''
end

for index = 3, #ARGV do
  for _, record in ipairs(with_identity(ARGV[index])) do put('o', '0', record) end
end
local cursor = read_page(string.match(ARGV[1], '^([^\t]*)\t?(%d*)\t?(.*)'))
lines[1] = whole(now) .. ' ' .. whole(latest_revision()) .. '\t' .. cursor
return table.concat(lines, '\n')
