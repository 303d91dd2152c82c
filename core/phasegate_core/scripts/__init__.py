"""What can be known about scripts without running them. Only a proxy's workers run one."""

from phasegate_core.scripts.bundle import Bundle
from phasegate_core.scripts.module import HOOKS, Mistake

__all__ = ["HOOKS", "Bundle", "Mistake"]
