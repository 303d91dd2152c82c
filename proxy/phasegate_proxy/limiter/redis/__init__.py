"""Runs scripts on a Redis server or cluster, at most once each, without ever blocking a request.

This is not redis-py's cluster client, which sends a timed-out script again, sleeps and refreshes
its map inside a caller's command, and needs a task for each call. hiredis does the parsing.
"""
