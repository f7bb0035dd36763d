from dataclasses import fields, replace

import pytest
from hypothesis import given

from ranwatt_common import wire
from ranwatt_common.actions import Action, ActionSpace
from ranwatt_common.errors import InputError
from ranwatt_common.messages import Control, Link, Report, Setup
from ranwatt_proto import e2_pb2
from tests.common import strategies

FULL = ActionSpace.full()
BARE = Setup("cell", FULL, 1000)


def sent(message):
    return type(message).FromString(message.SerializeToString())


@pytest.mark.parametrize("plain", [Action, ActionSpace, Control, Link, Report, Setup])
def test_the_plain_types_have_the_contract_s_fields(plain):
    assert {field.name for field in fields(plain)} == set(
        getattr(e2_pb2, plain.__name__).DESCRIPTOR.fields_by_name
    )


@given(strategies.reports)
def test_a_report_survives(report):
    assert wire.decode_report(sent(wire.encode_report(report))) == report


def test_a_setup_and_a_control_survive():
    rich = Setup(
        "é",
        replace(FULL, shared_airtime=True),
        5,
        25,
        1e7,
        2e6,
        FULL.highest,
        (FULL.lowest,),
        True,
        True,
        "r",
    )
    for setup in (BARE, rich):
        assert wire.decode_setup(sent(wire.encode_setup(setup))) == setup
    control = Control(0, Action(0.0, 0, 0.0, 0, 0.0), FULL.highest, 4000)
    assert wire.decode_control(sent(wire.encode_control(control))) == control


def test_real_bytes_tell_zero_from_absent():
    # Field 1 = 7; field 2 with only dl_mcs = 5; field 7 = 0.
    message = e2_pb2.Report.FromString(bytes.fromhex("0807 12021005 3800"))
    assert wire.decode_report(message) == Report(7, applied=None, power_w=None, ue_count=0)


def test_a_safe_action_may_differ_from_its_levels_by_rounding_only():
    message = wire.encode_setup(replace(BARE, initial_safe=(FULL.lowest,)))
    message.initial_safe[0].dl_airtime = 3 * 0.1
    assert wire.decode_setup(message).initial_safe[0].dl_airtime == 0.3
    message.initial_safe[0].dl_airtime = 0.31
    with pytest.raises(InputError, match=r"^initial_safe\[0\] is not among"):
        wire.decode_setup(message)


def test_an_incomplete_message_is_refused_by_path():
    with pytest.raises(InputError, match=r"^actions is required"):
        wire.decode_setup(e2_pb2.Setup(cell_id="cell", period_ms=1000))
    message = wire.encode_setup(replace(BARE, initial_safe=(FULL.lowest,)))
    message.initial_safe[0].ClearField("ul_mcs")
    with pytest.raises(InputError, match=r"^initial_safe\[0\]\.ul_mcs is required"):
        wire.decode_setup(message)
    with pytest.raises(InputError, match=r"^action\.tx_power_db is required"):
        wire.decode_control(e2_pb2.Control())
