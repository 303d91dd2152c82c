-- A sliding window. The state is a total, then (stamp, count) entries, oldest first.
-- Invariant: an admission is entered no earlier than it happens, and leaves a span after its stamp.
-- So a lease is entered under its last moment, and no span ever holds more than the capacity.
local capacity, span, resolution = struct.unpack('<ddd', ARGV[1])
local ENTRY, SIZE, LONGEST_LEASE = '<I8I4', 12, 5000000

local state = redis.call('GET', key)
local total, first = 0, 5
if state then total = struct.unpack('<I4', state) else state = '' end
while first < #state do
  local stamp, count = struct.unpack(ENTRY, state, first)
  if stamp + span > now then break end
  total, first = total - count, first + SIZE
end
local log, changed = state:sub(first), false

local function round_up(moment)
  return moment + -moment % resolution
end

-- Changes the entry for `stamp` by `amount`, never to below zero. Returns the change made.
local function add(stamp, amount)
  local after, before, count = #log, #log, 0
  while after > 0 do
    local other, its_count = struct.unpack(ENTRY, log, after - SIZE + 1)
    if other == stamp then before, count = after - SIZE, its_count end
    if other <= stamp then break end
    after = after - SIZE
    before = after
  end
  amount = math.max(amount, -count)
  if amount ~= 0 then
    local entry = count + amount > 0 and struct.pack(ENTRY, stamp, count + amount) or ''
    log = log:sub(1, before) .. entry .. log:sub(after + 1)
    total, changed = total + amount, true
  end
  return amount
end

local function newest()
  return struct.unpack(ENTRY, log, #log - SIZE + 1)
end

-- After the clock steps back, entries from the far future would lock the key.
while #log > 0 and newest() > now + LONGEST_LEASE + span do
  local stamp, count = newest()
  add(round_up(now), -add(stamp, -count))
end

-- A worker has closed a lease: drop what it did not spend, and date the rest by its last use.
if ARGV[3] ~= '' then
  local stamp, size, spent, ago = struct.unpack('<dddd', ARGV[3])
  local removed = -add(stamp, -size)
  local used = math.min(stamp, round_up(now - ago))
  if used + span > now then add(used, math.min(removed, spent)) end
end

local room = capacity - total
local charged, refused = charge(room)
local stamp = round_up(now)
add(stamp, charged)

local leased, lease_stamp, retry = 0, 0, 0
if refused then
  local lacking, at = refused - (room - charged), 1
  retry = span
  while lacking > 0 and at < #log do
    local entered, count = struct.unpack(ENTRY, log, at)
    lacking, at = lacking - count, at + SIZE
    if lacking <= 0 then retry = entered + span - now end
  end
else
  local size, life = lease(room - charged)
  lease_stamp = round_up(now + life)
  leased = add(lease_stamp, size)
end

local reset = 0
if #log > 0 then
  reset = math.min(span, struct.unpack(ENTRY, log) + span - now)
  if changed then save(struct.pack('<I4', total) .. log, newest() + span - now) end
elseif changed then
  redis.call('DEL', key)
end
return {room, leased, stamp, lease_stamp, retry, reset}
