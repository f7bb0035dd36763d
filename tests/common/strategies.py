"""Arbitrary messages, with any optional value absent."""

from hypothesis import strategies as st

from ranwatt_common.actions import Action
from ranwatt_common.messages import Link, Report

_real = st.floats(allow_nan=False, allow_infinity=False)
_count = st.integers(0, 2**32 - 1)
_maybe_real, _maybe_count = st.none() | _real, st.none() | _count

actions = st.builds(Action, _real, _count, _real, _count, _real)
links = st.builds(Link, *[_maybe_real] * 4, _maybe_count, st.booleans(), *[_maybe_real] * 3)
reports = st.builds(
    Report, _count, st.none() | actions, links, links, *[_maybe_real] * 2, *[_maybe_count] * 3
)
