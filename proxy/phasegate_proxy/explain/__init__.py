"""Explains a request by sending it through a private copy of the real gateway.

The copy has the real router, steps and relay, and stand-ins for all that lies outside them. So
ordinary requests pay nothing for it, and it cannot drift from what they do.
"""

from phasegate_proxy.explain.rehearsal import Live, explain

__all__ = ["Live", "explain"]
