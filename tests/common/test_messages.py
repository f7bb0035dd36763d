import math
from dataclasses import replace

import pytest

from ranwatt_common.actions import Action, ActionSpace
from ranwatt_common.errors import InputError
from ranwatt_common.messages import Setup

FULL = ActionSpace.full()
SETUP = Setup("cell", FULL, 1000)


def test_absent_actions_mean_the_highest_and_the_lowest_levels():
    assert (SETUP.uncontrolled, SETUP.safe_actions) == (FULL.highest, (FULL.lowest,))
    between_levels = Action(-0.5, 28, 1.0, 28, 1.0)
    declared = replace(SETUP, baseline=between_levels, initial_safe=(FULL.highest,))
    assert (declared.uncontrolled, declared.safe_actions) == (between_levels, (FULL.highest,))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("cell_id", " "),
        ("cell_id", "x" * 129),
        ("cell_id", "two\nlines"),
        ("cell_id", "\x1b[2J"),
        ("run_id", "nul\0"),
        ("period_ms", 0),
        ("prbs", 0),
        ("dl_peak_bps", math.nan),
        ("ul_peak_bps", math.inf),
        ("baseline", Action(0.0, 29, 1.0, 0, 1.0)),
        ("initial_safe", (Action(-0.5, 1, 1.0, 0, 1.0),)),
        ("initial_safe", (FULL.lowest,) * 65),
    ],
)
def test_an_unusable_field_is_named_first(field, value):
    with pytest.raises(InputError, match=f"^{field}"):
        replace(SETUP, **{field: value})
