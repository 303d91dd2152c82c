"""Steady load on ADDRESS for HOST, which never retries. /tmp/load.json holds the tally so far.

It is a pod's main process, so that it outlasts the API server.
"""

import http.client
import json
import signal
import sys
import threading
import time
from pathlib import Path

address, host = sys.argv[1:]
passed = []
failed = []


def send(method, keep_alive):
    connection = http.client.HTTPConnection(address, timeout=10)
    while True:
        try:
            connection.request(method, "/", "{}" if method == "POST" else None, {"host": host})
            response = connection.getresponse()
            body = response.read()
            problem = response.status != 200 and f"{response.status} {body!r}"
        except (OSError, http.client.HTTPException) as error:
            problem = repr(error)
        if problem:
            failed.append(f"{time.strftime('%X')} {method} {keep_alive=}: {problem}")
        else:
            passed.append(method)
        if problem or not keep_alive:
            connection.close()
        time.sleep(0.04)


signal.signal(signal.SIGTERM, lambda *_: sys.exit())
for method in ("GET", "POST"):
    for keep_alive in (True, False):
        threading.Thread(target=send, args=(method, keep_alive), daemon=True).start()

while True:
    draft = Path("/tmp/load.draft")
    draft.write_text(json.dumps({"passed": len(passed), "failed": failed}))
    draft.rename("/tmp/load.json")
    time.sleep(0.1)
