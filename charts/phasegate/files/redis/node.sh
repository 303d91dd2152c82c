#!/bin/sh
# One node of a Redis Cluster that needs no disk and no coordinator.
#
# A pod's name fixes its node id and its shard, and the shard fixes its slots. A replaced pod is
# therefore the same node at a new address, and there is never a dead node to forget.
#
# Every node starts by claiming its shard's slots. Redis gives them to the claim with the highest
# epoch and makes the other claimants its replicas. A node bids low when a sibling has the
# counters, and otherwise bids the time, which beats whatever its peers remember.
#
# Uses only what the official Redis images have.
set -eu

ordinal=${POD_NAME##*-}
shard=$((ordinal / PODS_PER_SHARD))

# ask HOST COMMAND...: prints nothing if the node does not answer.
ask() {
  timeout 2 redis-cli -h "$@" 2>/dev/null | tr -d '\r'
}

# says HOST PATTERN COMMAND...
says() {
  host=$1 pattern=$2
  shift 2
  ask "$host" "$@" | grep -qE "$pattern"
}

is_primary() {
  says "$1" '^role:master' info replication
}

siblings() {
  for other in $(seq $((shard * PODS_PER_SHARD)) $(((shard + 1) * PODS_PER_SHARD - 1))); do
    [ "$other" = "$ordinal" ] || echo "$CLUSTER-$other.$CLUSTER"
  done
}

# A name may still lead to an address that has since passed to another node.
is_named() {
  says "$1" "^$(node_id "${1%%.*}")$" cluster myid
}

node_id() {
  printf %s "$1" | sha1sum | cut -c1-40
}

a_sibling_leads() {
  for sibling in $(siblings); do
    if is_named "$sibling" && is_primary "$sibling"; then return 0; fi
  done
  # After a crash, this pod can be back before its replica has noticed that it was gone.
  for sibling in $(siblings); do
    if is_named "$sibling" && says "$sibling" '^OK' cluster failover takeover; then return 0; fi
  done
  return 1
}

meet_peers() {
  while sleep 1; do
    nodes=$(ask 127.0.0.1 cluster nodes)
    healthy=$(echo "$nodes" | grep -v -E 'fail[ ?,]|noaddr|handshake' | grep -c ' connected') || :
    if [ "$healthy" -ge $((SHARDS * PODS_PER_SHARD)) ]; then
      sleep 4
      continue
    fi
    for address in $(getent ahosts "$CLUSTER" | cut -d' ' -f1 | sort -u); do
      case $nodes in
        *" $address:"*) ;;
        *) ask 127.0.0.1 cluster meet "$address" 6380 16379 >/dev/null ;;
      esac
    done
  done
}

start() {
  # Epochs must differ between nodes, and each failover adds one to the highest.
  epoch=$((ordinal + 1))
  a_sibling_leads || epoch=$((($(date +%s) * 1000 + ordinal) * 1000))
  slots=$((shard * 16384 / SHARDS))-$(((shard + 1) * 16384 / SHARDS - 1))
  cat >/data/nodes.conf <<END
$(node_id "$POD_NAME") $POD_IP:6379@16379,,tls-port=6380,tcp-port=6379 myself,master - 0 0 $epoch connected $slots
vars currentEpoch $epoch lastVoteEpoch 0
END

  password=$(printf %s "$REDISCLI_AUTH" | sed 's/["\\]/\\&/g')
  cat /etc/redis/redis.conf - >/data/redis.conf <<END
cluster-announce-ip $POD_IP
maxmemory $((MEMORY_LIMIT * 6 / 10))
requirepass "$password"
masterauth "$password"
END
  rm -f /data/*.rdb

  meet_peers &
  exec redis-server /data/redis.conf
}

alive() {
  says 127.0.0.1 '^role:master|^master_link_status:up' info replication
}

ready() {
  [ "$(ask 127.0.0.1 cluster info | grep -cE '^cluster_(state:ok|slots_assigned:16384)')" = 2 ] && alive
}

hand_over() {
  for sibling in $(siblings); do
    is_primary 127.0.0.1 || return 0
    is_named "$sibling" && says "$sibling" '^OK' cluster failover || continue
    for _ in $(seq 25); do
      is_primary 127.0.0.1 || break
      sleep 0.2
    done
  done
}

case $1 in
  start) start ;;
  alive) alive ;;
  ready) ready ;;
  hand-over) hand_over ;;
esac
