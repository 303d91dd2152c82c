"""The client of the API server."""

import aiohttp
import pytest

from phasegate_operator.kube.api import Api, ApiError


async def test_a_timeout_is_named():
    async def time_out(request, send):
        raise TimeoutError

    async with aiohttp.ClientSession(middlewares=[time_out]) as session:
        with pytest.raises(ApiError, match=r"does not answer \(timed out\)"):
            await Api("http://127.0.0.1:1", session).find("/version")
