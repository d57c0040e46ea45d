"""Rules that every event type and fact must follow."""

import pytest
from msgspec import NODEFAULT, Struct, structs

from wakeline.events.base import TERM_HOLDERS, TERMLESS
from wakeline.events.catalog import EVENT_TYPES
from wakeline.projections.state import State


def descendants(base):
    return [each for child in base.__subclasses__() for each in (child, *descendants(child))]


def is_singleton(value):
    small = type(value) is int and -5 <= value <= 256
    return small or value is None or type(value) is bool or value in ("", ())


def test_equal_facts_have_one_json_form():
    State()
    ambiguous = [
        f"{struct.__module__}.{struct.__name__}.{field.name}"
        for struct in descendants(Struct)
        if struct.__module__.startswith(("wakeline.events", "wakeline.projections"))
        and struct.__struct_config__.omit_defaults
        for field in structs.fields(struct)
        if field.default is not NODEFAULT and not is_singleton(field.default)
    ]
    assert not ambiguous, f"These defaults need always_written: {ambiguous}"


@pytest.mark.parametrize("event_type", EVENT_TYPES.values())
def test_each_event_is_documented_frozen_and_has_a_writer(event_type):
    assert event_type.__doc__
    assert event_type.__struct_config__.frozen
    assert event_type.writers
    assert event_type.writers <= TERM_HOLDERS | TERMLESS
