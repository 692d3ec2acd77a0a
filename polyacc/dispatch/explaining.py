"""`explain` for one call."""

from __future__ import annotations

from functools import partial

from polyacc import pipeline
from polyacc.dispatch import routing
from polyacc.dispatch.calls import Call
from polyacc.explanation import Explanation, explain


def explain_call(call: Call, debug: bool) -> Explanation:
    route = routing.choose(call, debug)
    draw = partial(pipeline.pictures, call.function, call.values, call.same)
    if route.serial:
        return explain(route.serial, call.values, None, call.verdict, partial(draw, call.options))
    build = route.build
    return explain(
        build.variant, route.values(call), route.reason, call.verdict, partial(draw, build.options)
    )
