"""`helm test`: a configured proxy answers, and Redis accepts the proxies' password."""

import http.client
import os
import sys

import redis


def check_proxy() -> str:
    # The Service has endpoints only once a proxy has its configuration from the operator.
    proxy = http.client.HTTPConnection(os.environ["PROXY_HOST"], int(os.environ["PROXY_PORT"]), 10)
    proxy.connect()
    if os.environ["PLAIN_HTTP"] != "true":
        return "accepts connections"
    proxy.request("GET", "/", headers={"Host": "helm-test.invalid"})
    return f"answers an unknown host with {proxy.getresponse().status}"


def check_redis() -> str:
    server = redis.Redis.from_url(
        os.environ["PHASEGATE_REDIS"], password=os.environ.get("PHASEGATE_REDIS_PASSWORD")
    )
    if not server.info("cluster").get("cluster_enabled"):
        return "a single server answers"
    slots = int(server.cluster("info")["cluster_slots_ok"])
    if slots != 16384:
        raise redis.RedisError(f"only {slots} of 16384 slots are served")
    return "the cluster serves every slot"


for part, check in {"proxy": check_proxy, "redis": check_redis}.items():
    try:
        print(f"{part}: {check()}")
    except (OSError, http.client.HTTPException, redis.RedisError) as error:
        sys.exit(f"{part}: {error}")
