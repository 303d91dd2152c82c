-- Slots. The state is a (holder, held, expiry) entry for each holder. Returns what the others hold.
local capacity, holder, held, wanted, life = struct.unpack('<ddddd', ARGV[1])
local ENTRY, SIZE = '<I8I4I8', 20

local state = redis.call('GET', key) or ''
local entries, others = {}, 0
for at = 1, #state, SIZE do
  local other, count, expiry = struct.unpack(ENTRY, state, at)
  if other ~= holder and expiry > now then
    entries[#entries + 1] = struct.pack(ENTRY, other, count, math.min(expiry, now + life))
    others = others + count
  end
end

held = held + math.max(0, math.min(wanted, capacity - others - held))
if held > 0 then entries[#entries + 1] = struct.pack(ENTRY, holder, held, now + life) end

local changed = table.concat(entries)
if changed == state then return others end
if changed == '' then redis.call('DEL', key) else save(changed, life) end
return others
