from benchmarks.savings import one_day
from ranwatt_common.actions import Action


def test_the_measured_interval_holds_the_simulator_s_true_saving(policies, monkeypatch):
    """With a constant action, for speed. The benchmark does the same with the real policy."""
    monkeypatch.setattr("tests.xapp.toys.CHOICE", Action(-10.0, 28, 1.0, 23, 1.0))
    days = [one_day(seed, periods=200, share=0.25, block_periods=4) for seed in range(20)]
    assert {saving.basis for saving, _ in days} == {"measured"}
    assert sum(saving.energy_j.low <= truth_j <= saving.energy_j.high for saving, truth_j in days) >= 18
    margins = [(saving.energy_j.high - saving.energy_j.value) / truth_j for saving, truth_j in days]
    assert sum(margins) / len(margins) < 0.5, "the interval is too wide to be of use"
