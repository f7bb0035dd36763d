import threading

import pytest

from ranwatt_common import transport, wire
from ranwatt_proto.operator_pb2 import CellRequest, Goal, SetGoalRequest, StatusRequest
from ranwatt_proto.operator_pb2_grpc import OperatorStub
from ranwatt_xapp.config import CellConfig
from ranwatt_xapp.policy import Cap, Save
from ranwatt_xapp.rpc import directory
from ranwatt_xapp.rpc import status as status_module
from tests.waiting import eventually
from tests.xapp.toys import refusal, report, setup, stored


@pytest.fixture
def operate(closing):
    return lambda xapp: OperatorStub(closing(transport.open_channel(xapp.address)))


def test_any_replica_gives_a_cell_s_status(open_xapp, postgres, operate, monkeypatch):
    monkeypatch.setattr(status_module, "_SILENCE_ALLOWANCE_S", 1e6)
    url = postgres.emptied()
    owner, other = open_xapp(database=url), open_xapp(database=url)
    cell = owner.fleet.attach(setup())
    cell.answer(report(1))
    stored(owner.fleet)

    def status(xapp):
        [found] = operate(xapp).GetStatus(StatusRequest()).cells
        found.ClearField("report_age_s")
        found.ClearField("speed")  # Only the owner estimates it.
        return found

    near = status(owner)
    assert status(other) == near
    assert (near.state, near.replica, near.served_share) == ("controlled", owner.fleet.store.replica, 1)
    assert (near.mode, near.reason, near.predicted_power_w, near.action.dl_mcs) == (
        "exploit",
        "as ever",
        13,
        16,
    )
    assert wire.decode_report(near.report) == report(1)
    assert not near.HasField("predicted_ul_throughput_bps")

    monkeypatch.setattr(status_module, "_SILENCE_ALLOWANCE_S", -1e6)
    assert status(owner).state == status(other).state == "silent"
    cell.close()
    eventually(lambda: status(owner).state == status(other).state == "detached")


def test_a_goal_is_set_and_reset(open_xapp, operate, policies):
    xapp = open_xapp()
    cell, operator = xapp.fleet.attach(setup()), operate(xapp)
    for sequence, (message, goal) in enumerate([(Goal(power_cap_w=12), Cap(12)), (None, Save())], start=1):
        assert operator.SetGoal(SetGoalRequest(cell_id="cell", goal=message)).stored
        cell.answer(report(sequence))
        assert [policy.goal for policy in policies] == [goal]
        [status] = operator.GetStatus(StatusRequest(cell_ids=["cell"])).cells
        assert (status.goal.policy, status.goal_from_operator) == (goal.name, message is not None)


def test_a_configured_cell_is_listed_and_can_be_paused_before_it_attaches(open_xapp, operate):
    xapp = open_xapp(cells={"cell": CellConfig()})
    assert [status.state for status in operate(xapp).GetStatus(StatusRequest()).cells] == ["detached"]
    operate(xapp).Pause(CellRequest(cell_id="cell"))
    assert operate(xapp).GetStatus(StatusRequest()).cells[0].paused
    assert xapp.fleet.attach(setup()).first_control.action == setup().uncontrolled


def test_a_bad_goal_or_a_mistyped_id_changes_nothing(open_xapp, operate, either_store):
    xapp = open_xapp(**either_store)
    xapp.fleet.attach(setup())
    operator = operate(xapp)
    for goal in (Goal(), Goal(policy="sbp"), Goal(power_cap_w=-1), Goal(policy="save", delta=1)):
        assert (
            operator.SetGoal.future(SetGoalRequest(cell_id="cell", goal=goal)).code().name
            == "INVALID_ARGUMENT"
        )
    for cell_id in ("Cell", "", "nul\0"):
        code, details = refusal(lambda cell_id=cell_id: operator.Pause(CellRequest(cell_id=cell_id)))
        assert (code, details.endswith("these have: 'cell'")) == ("NOT_FOUND", True)
    assert refusal(lambda: operator.GetStatus(StatusRequest(cell_ids=["Cell"])))[0] == "NOT_FOUND"
    [status] = operator.GetStatus(StatusRequest()).cells
    assert not status.goal_from_operator and not status.paused


@pytest.mark.parametrize("method", ["GetStatus", "SetGoal", "Pause", "Resume", "Sleep", "Wake"])
def test_malformed_bytes_are_an_invalid_argument(open_xapp, closing, caplog, method):
    call = closing(transport.open_channel(open_xapp().address)).unary_unary(f"/ranwatt.v1.Operator/{method}")
    assert refusal(lambda: call(b"\xff\xff\xff"))[0] == "INVALID_ARGUMENT"
    assert "Traceback" not in caplog.text


def test_no_call_waits_for_a_store_that_hangs(open_xapp, operate, monkeypatch, request):
    monkeypatch.setattr(directory, "_STORE_DEADLINE_S", 0.1)
    xapp, thawed = open_xapp(), threading.Event()
    xapp.fleet.attach(setup())
    operator, database = operate(xapp), xapp.fleet.store.database
    database.update_cells({"elsewhere": {"attached": True}})
    request.addfinalizer(thawed.set)
    for name in ("cells", "nth_latest_id"):
        query = getattr(database, name)
        monkeypatch.setattr(database, name, lambda *given, query=query: thawed.wait() and query(*given))

    code, details = refusal(lambda: operator.Pause(CellRequest(cell_id="elsewhere"), timeout=10))
    assert (code, "has not answered" in details) == ("UNAVAILABLE", True)
    operator.SetGoal(SetGoalRequest(cell_id="cell", goal=Goal(power_cap_w=12)), timeout=10)
    reply = operator.GetStatus(StatusRequest(), timeout=10)
    assert [cell.goal.power_cap_w for cell in reply.cells] == [12] and "has not answered" in reply.store_error
    thawed.set()
    xapp.close()
    assert not database.cells()["elsewhere"]["paused"]
