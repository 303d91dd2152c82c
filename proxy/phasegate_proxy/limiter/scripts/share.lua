-- Shares of a fallback. The state is a (place, workers, share, time of report) entry for each proxy.
-- Returns the share that the caller may use from now on, as a double.
local place, workers, held, most, silence, life = struct.unpack('<dddddd', ARGV[1])
local ENTRY, SIZE = '<I8I4dI8', 28

local state = redis.call('GET', key) or ''
local entries, free, divisible, reporting = {}, 1, 1, workers
for at = 1, #state, SIZE do
  local other, count, share, reported = struct.unpack(ENTRY, state, at)
  local is_silent = now - reported > silence
  if other ~= place and now - reported < life and (share > 0 or not is_silent) then
    entries[#entries + 1] = struct.pack(ENTRY, other, count, share, math.min(reported, now))
    free = free - share
    if is_silent then divisible = divisible - share else reporting = reporting + count end
  end
end

local granted = 0
if workers > 0 then
  granted = math.min(most, free, divisible * workers / reporting)
  if granted < 1e-9 then granted = 0 end -- what rounding leaves over is no share
  -- The reply may be lost, so what the caller holds stays reserved until it reports less.
  entries[#entries + 1] = struct.pack(ENTRY, place, workers, math.max(held, granted), now)
end

if #entries == 0 then redis.call('DEL', key) else save(table.concat(entries), life) end
return struct.pack('<d', granted)
