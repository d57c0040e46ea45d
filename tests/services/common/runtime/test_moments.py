"""Moments, durations and selectors, as people type them."""

import time
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wakeline.events.errors import InputError
from wakeline.events.facts.selectors import selects
from wakeline.events.position import position_at
from wakeline.services.common.kube.reading.label_query import parse_label_query
from wakeline.services.common.runtime.moments import Moment, format_time, parse_moment

NOW_MS = 1_800_000_000_000  # 2027-01-15T08:00:00Z


@pytest.fixture
def two_hours_east(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EAST-2")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("now", "2027-01-15T08:00:00.000Z"),
        ("10m ago", "2027-01-15T07:50:00.000Z"),
        (" 1h30m  AGO ", "2027-01-15T06:30:00.000Z"),
        ("2 days ago", "2027-01-13T08:00:00.000Z"),
        ("1.5s ago", "2027-01-15T07:59:58.500Z"),
        ("2027-01-14T03:04:05.678Z", "2027-01-14T03:04:05.678Z"),
        ("2027-01-14t03:04:05+01:00", "2027-01-14T02:04:05.000Z"),
        ("2027-01-14 03:04", "2027-01-14T01:04:00.000Z"),
        ("9:30", "2027-01-15T07:30:00.000Z"),
        ("23:15:10", "2027-01-14T21:15:10.000Z"),
    ],
)
def test_times(two_hours_east, text, expected):
    assert format_time(parse_moment(text, NOW_MS).time_ms) == expected


def test_a_position():
    assert parse_moment("412.3", NOW_MS) == Moment(position=position_at(412, 3))


@pytest.mark.parametrize(
    "text", ["", "ago", "5ms ago", "25:00", "-1.0", "1.2.3", "9" * 5000, "9999-12-31T23:59-23:00"]
)
def test_what_is_no_moment_is_refused(text):
    with pytest.raises(InputError, match="is not a moment"):
        parse_moment(text, NOW_MS)


@given(st.text() | st.text("0123456789.:-+TZ smhdago", max_size=30) | st.datetimes().map(str))
def test_any_text_is_a_moment_or_is_refused(text):
    with suppress(InputError):
        moment = parse_moment(text, NOW_MS)
        assert moment.position is not None or format_time(moment.time_ms).endswith("Z")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", True),
        ("pool=batch", True),
        (" pool == batch , gen>8", True),
        ("pool!=batch", False),
        ("pool in (web, batch),!spot", True),
        ("pool notin (batch)", False),
        ("example.com/disk", False),
        ("gen<9", False),
    ],
)
def test_label_queries(query, expected):
    assert selects(parse_label_query(query), {"pool": "batch", "gen": "9"}) is expected


@pytest.mark.parametrize("query", ["=a", "a,", "a in b", "a b", "a=(", "a," * 3000 + "a"])
def test_a_malformed_label_query_is_refused(query):
    with pytest.raises(InputError, match="Cannot read the selector"):
        parse_label_query(query)


@given(st.text() | st.text("ab =!,()<>innot", max_size=20))
def test_any_text_is_a_label_query_or_is_refused(text):
    with suppress(InputError):
        assert all(test.key in text for test in parse_label_query(text))
