-- Runs ahead of every script. Times are microseconds on Redis's clock; proxies send only durations.
local key = KEYS[1]
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

local function save(state, life)
  redis.call('SET', key, state, 'PX', string.format('%d', life / 1000 + 2))
end

-- Of the costs in ARGV[4...]: the sum of those that fit, and the smallest that does not.
local function charge(room)
  local charged, refused = 0, nil
  for index = 4, #ARGV do
    local cost = tonumber(ARGV[index])
    if cost <= room - charged then
      charged = charged + cost
    elseif not refused or cost < refused then
      refused = cost
    end
  end
  return charged, refused
end

-- The size and life of the lease that ARGV[2] asks for. Most of the room is left for other workers,
-- unless that would make the lease too small to be worth a call.
local function lease(room)
  if ARGV[2] == '' then return 0, 0 end
  local size, life, workers, least = struct.unpack('<dddd', ARGV[2])
  return math.min(size, room, math.max(least, math.floor(room / (workers + 1)))), life
end
