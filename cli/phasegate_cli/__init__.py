"""The `phasegate` command: wiring and presentation only."""

import os
import signal

# The kernel drops a signal for which a container's first process has no handler. The servers set
# theirs only after all the imports, so a pod stopped before then would run until it was killed.
if os.getpid() == 1:
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
