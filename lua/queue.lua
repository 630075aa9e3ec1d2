-- The order of the calls that wait for a budget: by priority, and then by arrival.
--
-- The key is a string: TAG, then a TICKET for each process that waits: its id, when it expires, the
-- capacity that its calls are under, when its clock read zero, and its number of marks. Each MARK
-- follows, best first: a priority, a time of arrival, and the cost of the calls that it stands for.
--
-- Nothing is reserved. A call that waits passes if it leaves room for the marks that are better.

local now, strings = ...

local TAG, TICKET, TICKET_SIZE, MARK, MARK_SIZE = '\1Q', '>ddddB', 33, '>ddd', 24
-- A process that has stopped asking holds up the others for this long.
local LIFE = 1500000
-- How far a process's clock may seem to fall behind before that is believed.
local DRIFT = 250000
local MAX_TICKETS, UNCHANGED = 64, 255

local pack, read, sub = struct.pack, struct.unpack, string.sub
local values, queues = strings(), {}

local function load(key)
  local tickets, value, at = {}, values[key], #TAG + 1
  while value and sub(value, 1, #TAG) == TAG and at + TICKET_SIZE <= #value do
    local id, expires, capacity, origin, count, from = read(TICKET, value, at)
    at = from + count * MARK_SIZE
    if now < expires and expires <= now + 2 * LIFE and count > 0 and at <= #value + 1 then
      tickets[#tickets + 1] = { id = id, expires = expires, capacity = capacity, origin = origin,
        marks = sub(value, from, at - 1) }
    end
  end
  queues[key] = tickets
  return tickets
end

-- An empty queue is left to expire: while a slot migrates, a key that is gone cannot be read.
local function save(key)
  local parts, latest = { TAG }, now + 1000
  for _, one in ipairs(queues[key]) do
    parts[#parts + 1] =
      pack(TICKET, one.id, one.expires, one.capacity, one.origin, #one.marks / MARK_SIZE)
    parts[#parts + 1] = one.marks
    if one.expires > latest then latest = one.expires end
  end
  values[key] = table.concat(parts)
  redis.call('SET', KEYS[key], values[key],
    'PXAT', string.format('%d', (latest + -latest % 1000) / 1000))
end

local function find(tickets, id)
  for index = 1, #tickets do
    if tickets[index].id == id then return index end
  end
end

local function drop_last_in_order(tickets)
  local last, lowest, latest = 1, math.huge, 0
  for index = 1, #tickets do
    local priority, since = read(MARK, tickets[index].marks)
    if priority < lowest or priority == lowest and since > latest then
      last, lowest, latest = index, priority, since
    end
  end
  table.remove(tickets, last)
end

-- Each request takes a different time to get here. If that moved the arrivals, processes whose calls
-- came together would each give way to the other. So the quickest request sets the ticket's clock.
local function steadied(origin, ticket)
  local known = ticket and ticket.origin or origin
  return known < origin and origin < known + DRIFT and known or origin
end

local function post(state, tickets, origin, marks)
  local index = find(tickets, state.ticket)
  if index then table.remove(tickets, index) end
  if marks ~= '' then
    tickets[#tickets + 1] = { id = state.ticket, expires = now + LIFE, capacity = state.capacity,
      origin = origin, marks = marks }
    if #tickets > MAX_TICKETS then drop_last_in_order(tickets) end
  end
  if index or marks ~= '' then save(state.queue_key) end
end

-- What other processes' better calls cost. Those under a smaller limit cannot use all of this
-- call's room, so they come first only by priority.
local function ahead_of(state, tickets, priority, since)
  local total = 0
  for _, one in ipairs(tickets) do
    local wins_ties, is_peer = one.id > state.ticket, one.capacity >= state.capacity
    for at = 1, one.id == state.ticket and 0 or #one.marks, MARK_SIZE do
      local other, arrived, cost = read(MARK, one.marks, at)
      local is_earlier = arrived < since or arrived == since and wins_ties
      if not (other > priority or other == priority and is_peer and is_earlier) then break end
      if cost > 0 and cost < 2 ^ 53 then total = total + cost end
    end
  end
  return math.min(total, 1e15)
end

local queue = {}

-- Reads a record's part about waiting, and returns where that ends.
function queue.enter(state, request, offset)
  local priority, age, count
  state.queue_key, state.ticket, priority, age, count, offset = read('<HdddB', request, offset)
  local tickets = queues[state.queue_key] or load(state.queue_key)
  local since = now - age
  if count ~= UNCHANGED then
    local marks, origin = {}, 0
    for index = 1, count do
      local its_priority, arrived, cost
      its_priority, arrived, cost, offset = read('<ddd', request, offset)
      -- The first mark is this call's own.
      if index == 1 then
        origin = steadied(since - arrived, tickets[find(tickets, state.ticket)])
        since = origin + arrived
      end
      marks[index] = pack(MARK, its_priority, origin + arrived, cost)
    end
    post(state, tickets, origin, table.concat(marks))
  end
  state.ahead = ahead_of(state, tickets, priority, since)
  return offset
end

-- Takes a grant off its process's ticket. The answer's wait is then that of the next call there.
function queue.serve(state, amount)
  local tickets = queues[state.queue_key]
  local index = find(tickets, state.ticket)
  if not index then return end
  local marks = tickets[index].marks
  while amount > 0 and marks ~= '' do
    local priority, since, cost = read(MARK, marks)
    marks = (cost > amount and pack(MARK, priority, since, cost - amount) or '')
      .. sub(marks, MARK_SIZE + 1)
    amount = amount - cost
  end
  tickets[index].marks = marks
  if marks == '' then
    table.remove(tickets, index)
  else
    local priority, since = read(MARK, marks)
    state.ahead = ahead_of(state, tickets, priority, since)
  end
  save(state.queue_key)
end

return queue
