-- Reads the control keys, and writes nothing.
--
-- ARGV   a letter for each part that is wanted; how far back the counts are wanted.
-- Reply  lines: the time, then each record behind its part's letter and a space.

local parts = {
  o = function() return call('ZRANGE', OVERRIDES, '0', '-1') end,
  l = function() return call('ZRANGE', LOG, '0', '-1') end,
  c = function() return since(COUNTS, now - ARGV[2]) end,
  q = function() return since(QUOTAS, now - 900 * SECOND) end,
  m = function() return since(MET, now - 60 * SECOND) end,
  s = function() return since(SUBJECTS, now - 60 * SECOND) end,

  -- When data was last found lost, and the permits that outages have left to charge.
  x = function()
    local owing, permits = call('ZRANGE', OWING, '0', '-1', 'WITHSCORES'), 0
    for index = 2, #owing, 2 do permits = permits + owing[index] end
    return { whole(news().lost_at) .. ' ' .. whole(permits) }
  end,

  -- Each live process, behind the revision that it obeys.
  p = function()
    local revisions, obeyed = call('ZRANGE', REVISIONS, '0', '-1', 'WITHSCORES'), {}
    for index = 1, #revisions, 2 do obeyed[revisions[index]] = tonumber(revisions[index + 1]) end
    local live = since(PROCESSES, now - LIVE)
    for index, process in ipairs(live) do
      live[index] = whole(obeyed[process] or -1) .. ' ' .. process
    end
    return live
  end,
}

local lines = { whole(now) }
for letter in string.gmatch(ARGV[1], '.') do
  local records = parts[letter]()
  if #records > 0 then
    lines[#lines + 1] = letter .. ' ' .. table.concat(records, '\n' .. letter .. ' ')
  end
end
return table.concat(lines, '\n')
