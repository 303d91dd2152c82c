"""`helm test`: a configured proxy answers, and Redis accepts the proxies' own client."""

import asyncio
import http.client
import os
import sys
import time
from collections.abc import Callable, Coroutine

from phasegate_proxy.limiter.deadlines import Deadlines
from phasegate_proxy.limiter.redis.connection import Dialer, ErrorReply, RedisError
from phasegate_proxy.limiter.redis.url import parse_url


async def check_proxy() -> str:
    # The Service has endpoints only once a proxy has its configuration from the operator.
    proxy = http.client.HTTPConnection(os.environ["PROXY_HOST"], int(os.environ["PROXY_PORT"]), 10)
    proxy.connect()
    if os.environ["PLAIN_HTTP"] != "true":
        return "accepts connections"
    proxy.request("GET", "/", headers={"Host": "helm-test.invalid"})
    return f"answers an unknown host with {proxy.getresponse().status}"


async def check_redis() -> str:
    settings = parse_url(os.environ["PHASEGATE_REDIS"], os.environ.get("PHASEGATE_REDIS_PASSWORD"))
    connection = await Dialer(settings, Deadlines(time.monotonic)).dial(settings.seed)
    connection.timeout = 10
    try:
        state = await connection.ask(b"CLUSTER", b"INFO")
    except ErrorReply:
        return "a single server answers"
    finally:
        connection.close()
    if b"cluster_slots_ok:16384" not in state:
        raise RedisError("some slots have no working node")
    return "the cluster serves every slot"


def report(part: str, check: Callable[[], Coroutine[None, None, str]]) -> None:
    # A NetworkPolicy can take a moment to admit a new pod.
    for attempts_left in reversed(range(5)):
        try:
            print(f"{part}: {asyncio.run(check())}")
            return
        except (OSError, ValueError, http.client.HTTPException) as error:
            if not attempts_left:
                sys.exit(f"{part}: {error}")
            time.sleep(1)


report("proxy", check_proxy)
report("redis", check_redis)
