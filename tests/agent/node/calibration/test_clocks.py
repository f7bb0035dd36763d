from ranwatt_agent.node.calibration.experiment import KnobCalibration
from ranwatt_agent.node.calibration.summary import describe
from ranwatt_agent.node.guarded_cell import GuardedCell
from ranwatt_agent.node.meters.meter import PowerReading
from ranwatt_agent.node.stations.base_station import Stopped
from ranwatt_common.actions import ActionSpace
from ranwatt_common.messages import Link, Processing, Report, Setup


class Host:
    """A slot takes ``top_share`` of its time at 3 GHz, and each GHz costs 5 W."""

    excludes_radio = False

    def __init__(self, top_share, stalls):
        more = {"cpu_mhz": (800, 1000, 1200, 1500, 2000, 3000)}
        self.space, self.top_share = ActionSpace((0.0,), (28,), (1.0,), (28,), (1.0,), more=more), top_share
        self.history, self.stalls = [self.space.highest], stalls

    def setup(self):
        return Setup("host", self.space, 1000)

    def apply(self, action):
        self.history.append(action)

    def measure(self):
        action, link = self.history[-1], Link(15.0, 0.0, 2e7, 2e7)
        peak = self.top_share and self.top_share * 3000 / action["cpu_mhz"]
        peak = self.stalls.pop(action["cpu_mhz"], peak)
        return Report(0, action, link, link, ue_count=1, processing=Processing(peak))

    def read(self):
        return PowerReading(10 + self.history[-1]["cpu_mhz"] / 200)


def calibrated(top_share, stalls=()):
    host = Host(top_share, dict(stalls))
    calibration = KnobCalibration(GuardedCell(host, host, simulated=True), dwell=2, seed=1)
    calibration.run(4)
    return describe(calibration), min(action["cpu_mhz"] for action in host.history)


def test_it_names_the_lowest_safe_clock_and_never_tries_one_that_would_be_late():
    text, lowest_mhz = calibrated(0.36)  # 72 % at 1.5 GHz, 90 % at 1.2, and 108 % at 1.
    assert "The lowest safe constant is cpu_mhz = 1500, -7.50 ± 0.00 in measured W." in text
    assert ["1200", "90%", "90%"] in [line.split()[:3] for line in text.splitlines()]
    assert (
        "7.50 W (± 0.00), which is 30.0 % of the measured 25.00 W, with cpu_mhz = 1500"
        in text.splitlines()[-1]
    )
    assert lowest_mhz == 1200


def test_a_host_without_slack_keeps_its_clock():
    text, lowest_mhz = calibrated(0.9)
    assert ("No lower cpu_mhz" in text, lowest_mhz) == (True, 3000)


def test_with_no_view_of_slack_no_clock_is_tried():
    text, lowest_mhz = calibrated(None)
    assert ("No slot was timed" in text, lowest_mhz) == (True, 3000)


def test_a_stall_at_a_high_clock_does_not_hide_the_lower_ones_that_kept_their_slack():
    text, _ = calibrated(0.36, stalls={3000: 1.84, 2000: 0.86})
    assert "The lowest safe constant is cpu_mhz = 1500" in text
    assert "No lower cpu_mhz" not in text


def test_a_run_that_is_stopped_before_any_lower_clock_does_not_rule_them_out():
    class Interrupted(Host):
        def apply(self, action):
            self.stopping = action["cpu_mhz"] < 3000

        def measure(self):
            if self.stopping:
                raise Stopped
            return super().measure()

    host = Interrupted(0.05, {})
    host.stopping = False
    calibration = KnobCalibration(GuardedCell(host, host, simulated=True), dwell=2, seed=1)
    calibration.run(4)
    assert "stopped before any lower cpu_mhz was timed" in describe(calibration)
