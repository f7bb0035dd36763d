"""Arbitrary messages, with any optional value absent."""

from hypothesis import strategies as st

from ranwatt_common.actions import Action
from ranwatt_common.messages import Link, Processing, Report

_real = st.floats(allow_nan=False, allow_infinity=False)
_count = st.integers(0, 2**32 - 1)
_maybe_real, _maybe_count = st.none() | _real, st.none() | _count
_more = st.dictionaries(st.sampled_from(["fan", "power_w", "run_id", "a_b", "a__b", "_", "7"]), _real)

actions = st.builds(Action, _real, _count, _real, _count, _real, _more)
links = st.builds(Link, *[_maybe_real] * 4, _maybe_count, st.booleans(), *[_maybe_real] * 3)
reports = st.builds(
    Report,
    _count,
    st.none() | actions,
    links,
    links,
    *[_maybe_real] * 2,
    *[_maybe_count] * 3,
    processing=st.builds(Processing, _maybe_real, _maybe_real, _maybe_count),
)
