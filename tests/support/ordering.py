"""An operator's commands, on a Stage or in a World."""

from wakeline.events.types.jobs import JobBumped, JobHeld
from wakeline.services.common.query.names import parse_name
from wakeline.services.common.query.ordering import find_target, give, release


def events_for(state, name, kind, now_ms, reason=""):
    target = find_target(state, parse_name(name))
    return give(state, target, kind, reason, now_ms) if kind else release(state, target, reason)


def hold(stage, name, reason="", kind=JobHeld):
    events = events_for(stage.state, name, kind, stage.now_ms, reason)
    stage.fold(*events)
    return events[0].job


def bump(stage, name):
    return hold(stage, name, kind=JobBumped)


def let_go(stage, name):
    return hold(stage, name, kind=None)
