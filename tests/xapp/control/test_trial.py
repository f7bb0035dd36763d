from collections import Counter, defaultdict

from ranwatt_xapp.control.trial import RandomisedTrial


def test_each_group_has_one_whole_block_in_a_uniform_place():
    trial, groups = RandomisedTrial(share=0.25, block_periods=2, seed="seed"), defaultdict(str)
    for _ in range(8 * 400):
        group, uncontrolled = trial.next_period()
        groups[group] += "U" if uncontrolled else "."
    patterns = Counter(groups.values())
    assert set(patterns) == {"UU......", "..UU....", "....UU..", "......UU"}
    assert all(70 < count < 130 for count in patterns.values())
