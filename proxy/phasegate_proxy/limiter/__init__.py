"""Counts requests across the workers of one proxy or, through Redis, of all proxies."""

from phasegate_proxy.limiter.settings import LimiterSettings, prepare
from phasegate_proxy.limiter.worker import Limiter

__all__ = ["Limiter", "LimiterSettings", "prepare"]
