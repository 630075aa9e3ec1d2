-- What the control scripts do with those keys. It follows keys.lua.

local function whole(number)
  return string.format('%d', number)
end

local function latest_revision()
  return tonumber(call('ZRANGE', LOG, '-1', '-1', 'WITHSCORES')[2]) or 0
end

local function since(key, moment)
  return call('ZRANGE', key, whole(moment), '+inf', 'BYSCORE')
end

local function expiry(span)
  return whole(math.floor((now + span) / 1000))
end

-- Adds scores and members to a key, which is then kept for `span`. Returns how many were new.
local function add(key, span, ...)
  local added = call('ZADD', key, ...)
  call('PEXPIREAT', key, expiry(span))
  return added
end

local function remove(key, members)
  for first = 1, #members, 1000 do
    call('ZREM', key, unpack(members, first, math.min(first + 999, #members)))
  end
end

-- Returns how many went.
local function keep_last(key, count)
  local members = call('ZRANGE', key, '0', whole(-count - 1))
  remove(key, members)
  return #members
end

-- Adds lines of a span and a record, each scored by when its span ends. Returns how many were new.
local function add_lasting(key, lines)
  local added = 0
  for span, record in string.gmatch(lines, '(%d+) ([^\n]+)') do
    added = added + call('ZADD', key, 'GT', whole(now + span), record)
  end
  local last = lines ~= '' and call('ZRANGE', key, '-1', '-1', 'WITHSCORES')[2]
  if last then call('PEXPIREAT', key, expiry(last - now)) end
  return added
end

-- Returns the change's revision and its record.
local function log_change(identity, ends, details)
  local revision = whole(math.max(now, latest_revision() + 1))
  local record = table.concat({ identity, whole(ends), revision, details }, '\t')
  add(LOG, LONGEST, revision, record)
  keep_last(LOG, MAX_LOG)
  return revision, record
end

local function is_kind(record, kind)
  return string.sub(record, 1, #kind + 1) == kind .. ' '
end

local function with_identity(identity)
  return call('ZRANGE', OVERRIDES, '[' .. identity .. '\t', '(' .. identity .. '\n', 'BYLEX')
end

local the_news

local function news()
  if not the_news then
    local text, plans = unpack(call('MGET', NEWS, PLANS))
    local changed_at, lost_at, counted_at, live, older =
      string.match(text or '', NEWS_WORDS)
    the_news = {
      changed_at = tonumber(changed_at) or 0, lost_at = tonumber(lost_at) or 0,
      counted_at = tonumber(counted_at) or 0, live = tonumber(live) or 0,
      older = tonumber(older) or 0, plans = plans, is_changed = false,
    }
  end
  return the_news
end

-- A time for something that every process has to hear of, later than any before.
local function stamp_news()
  news().changed_at, news().is_changed = math.max(now, news().changed_at + 1), true
  return news().changed_at
end

local function save_news()
  local it = news()
  if not it.is_changed then return end
  local text =
    string.format('%d %d %d %d %d', it.changed_at, it.lost_at, it.counted_at, it.live, it.older)
  call('SET', NEWS, text, 'PXAT', expiry(HISTORY))
end

