-- Succeeds only where the other scripts can: on a node that may write, and has memory to.
save('', 0)
redis.call('GET', key)
return redis.call('DEL', key)
