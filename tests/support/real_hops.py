"""Tracing the real dispatcher from a test."""

from opshell.engines.recorder import Recorder


def traced(call, **settings):
    """The call's result and its trace."""
    from opshell.engines.pytorch.tracing import tracing

    recorder = Recorder(**settings)
    with tracing(recorder):
        result = call()
    return result, recorder.finish()


def walk(hops):
    for hop in hops:
        yield hop
        yield from walk(hop.children)


def keys_taken(trace, op):
    return [hop.site.key for hop in walk(trace.hops) if hop.site.op == op]


def outermost(trace):
    return [hop.site.op for hop in trace.hops]
