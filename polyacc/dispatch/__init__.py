"""Everything between a call and the native code: binding, routing, running and reporting."""

from polyacc.dispatch.function import JitFunction

__all__ = ["JitFunction"]
