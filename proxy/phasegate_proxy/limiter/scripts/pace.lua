-- A leaky bucket. The state is its level and when that was measured. Leases are never given back.
local capacity, interval = struct.unpack('<dd', ARGV[1])

local level, measured = 0, now
local state = redis.call('GET', key)
if state then level, measured = struct.unpack('<dI8', state) end
level = math.max(0, level - math.max(0, now - measured) / interval)

local room = math.floor(capacity - level + 1e-9)
local charged, refused = charge(room)
local backlog = math.floor(level * interval)
local leased = refused and 0 or lease(room - charged)
level = level + charged + leased

-- After the clock steps back, the level must leak from now on.
if charged > 0 or measured > now then save(struct.pack('<dI8', level, now), level * interval) end
local retry = refused and math.ceil((level + refused - capacity) * interval) or 0
return {room, leased, 0, 0, retry, backlog}
