import pytest

from ranwatt_agent.profiler.allocation.spec import Allocation
from ranwatt_agent.profiler.campaign.file import read_campaign
from ranwatt_common.errors import InputError
from tests.agent.profiler.counters.support import REPOSITORY

PLAIN = (
    'command = "run {input}"\ninputs = [1, "a b"]\nruns = 2\n[allocations.x]\ncpus = "2-3"\ncache_ways = 2\n'
)


def read(tmp_path, text):
    (tmp_path / "c.toml").write_bytes(text.encode())
    return read_campaign(tmp_path / "c.toml")


def test_the_baseline_has_the_same_cpus_and_an_input_stays_one_argument(tmp_path):
    contexts = read(tmp_path, PLAIN).contexts()
    assert [(each.label, each.command) for each in contexts] == [
        ("allocation=x,input=1", ("run", "1")),
        ("allocation=x,input=a b", ("run", "a b")),
        ("allocation=baseline,input=1", ("run", "1")),
        ("allocation=baseline,input=a b", ("run", "a b")),
    ]
    assert contexts[-1].allocation == Allocation(cpus="2-3")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace('"2-3"', "[3, 2]"),
        PLAIN.replace('"run {input}"', '["run", "{input}"]'),
    ],
)
def test_other_spellings_give_the_same_campaign(tmp_path, text):
    assert read(tmp_path, text) == read(tmp_path, PLAIN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("cache_ways", "cache_mb", r"allocations\.x\.cache_mb is not a setting .*cache_ways"),
        ("runs = 2", "runs = 0", "runs: .*greater than or equal to 1"),
        (" {input}", "", "give both, or neither"),
        ('"a b"', '"a,b"', "cannot name a context"),
        ('"a b"', "1", "listed twice"),
        ('cpus = "2-3"\n', "", "pin the workload"),
        ("allocations.x", "allocations.baseline", "baseline = false"),
        ("runs = 2", "runs 2", "not TOML.*line 3"),
        ("run {input}", "run '{input}", "command: No closing quotation"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, PLAIN.replace(old, new))


def test_the_talks_campaign_has_sixty_partitioned_contexts_of_500_runs():
    campaign = read_campaign(REPOSITORY / "examples/path-tracker/talk.toml")
    assert (sum(bool(each.allocation.cache_ways) for each in campaign.contexts()), campaign.runs) == (60, 500)
