-- One entry of a cluster-wide dictionary: when it expires, then its value in MessagePack.
-- Returns whether the operation was done, and the entry's value if there is one to tell.
local operation, value, life = ARGV[1], ARGV[2], tonumber(ARGV[3])
local record = redis.call('GET', key)
local expires = record and struct.unpack('<d', record) or 0
local old = expires > now and string.sub(record, 9)

if operation == 'get' then
  return {1, old or nil}
elseif operation == 'delete' then
  redis.call('DEL', key)
  return {old and 1 or 0}
elseif operation == 'add' and old then
  return {0}
elseif operation == 'incr' then
  local readable, number = pcall(cmsgpack.unpack, old or ARGV[4])
  if not readable or type(number) ~= 'number' then return {0} end
  value = cmsgpack.pack(number + cmsgpack.unpack(value))
  if old then life = expires - now end
end
save(struct.pack('<d', now + life) .. value, life)
return {1, operation == 'incr' and value or nil}
