from dataclasses import astuple

import pytest

from ranwatt_agent.profiles.perf_lines import parse_line

T = "     1.500000000"


@pytest.mark.parametrize(
    ("line", "scope", "event", "unit", "value", "percent"),
    [
        (f"{T};0,81;msec;task-clock;811197;100,00;0;CPUs utilized", "", "task-clock", "msec", 0.81, 100),
        (
            f"{T},49,,software/config=2,period=1000/,879816,50.25,,",
            "",
            "software/config=2,period=1000/",
            "",
            49,
            50.25,
        ),
        (f"{T},S0-D0-C1,2,77,,cycles,9,100.00,,", "S0-D0-C1", "cycles", "", 77, 100),
        (
            f"{T},python-23615,3,,page-faults,5133999,100.00,0.000,/sec",
            "python-23615",
            "page-faults",
            "",
            3,
            100,
        ),
        (f"{T},8,,cycles,docker/a,9,100.00,,", "", "cycles@docker/a", "", 8, 100),
        (f"{T},8,,cycles,0.12%,9,75.00,,", "", "cycles", "", 8, 75),
        ('"1.5","8","n/a","cycles"', "", "cycles", "", 8, None),
        (
            f"{T}      1,010.83 msec task-clock      #    0.264 CPUs utilized",
            "",
            "task-clock",
            "msec",
            1010.83,
            None,
        ),
        (f"{T}      1.010,83 msec task-clock", "", "task-clock", "msec", 1010.83, None),
        (f"{T}    100.123456      task-clock (msec)", "", "task-clock", "msec", 100.123456, None),
        (f"{T}         1.234      cycles      (44,62%)", "", "cycles", "", 1234, 44.62),
        (f"{T}  1\u202f234\u202f567      cycles", "", "cycles", "", 1234567, None),
        (f"{T}  1,23,45,678      cycles   # 1.6 GHz  (50.00%)", "", "cycles", "", 12345678, 50),
        (f"{T} CPU3       12,345      cycles", "CPU3", "cycles", "", 12345, None),
        (f"{T} S0        4         345      cycles", "S0", "cycles", "", 345, None),
        (f"{T}   python-23615      5.10 msec task-clock", "python-23615", "task-clock", "msec", 5.1, None),
        (f"{T}   <not counted> msec task-clock     (0.00%)", "", "task-clock", "msec", "<not counted>", 0),
        ('{"interval" : 1.5, "cpu" : "2", "counter-value" : "3.0", "event" : "cs"}', "2", "cs", "", 3, None),
    ],
)
def test_a_reading_in_each_form(line, scope, event, unit, value, percent):
    assert astuple(parse_line(line + "\n")) == (1.5, scope, event, unit, value, percent)


@pytest.mark.parametrize(
    "line",
    [
        "#           time             counts unit events",
        "1.5 done",
        f"{T},,,,,0.5,stalled cycles per insn",
        f"{T}                       #    0.50  stalled cycles per insn",
        "         summary,191452127,ns,duration_time,191452127,100.00,5.268,G/sec",
        "1.06,msec,task-clock,1058634,100.00,0.191,CPUs utilized",
        "0.66,Joules,power/energy-pkg/,1058634,100.00,,",
        "49,,page-faults,1058634,100.00,46.286,K/sec",
        "          1.101,01 msec task-clock",
        "       0.004000000 seconds sys",
    ],
)
def test_totals_metrics_and_other_output_are_passed_over(line):
    assert parse_line(line) is None


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{T},0,81,msec,task-clock,811197,100,00,0,CPUs utilized", "LC_ALL=C"),
        (f"{T},51,,page-faults,811197,100,00,62,K/sec", "LC_ALL=C"),
        (f"{T},51", "cut short"),
        (f"{T},5x1,,page-faults,811197,100.00", "'5x1' is not a count"),
        (f"{T};1,234;;page-faults;811197;100.00", "fraction or thousands"),
        ("n/a,51,,page-faults,811197,100.00", "does not start with a time"),
    ],
)
def test_a_damaged_line_is_refused(line, message):
    with pytest.raises(ValueError, match=message):
        parse_line(line)


@pytest.mark.parametrize(
    "name", ["rx handler", "1 worker", "# 2", "rx,tx", "a;b|c", "a-1 2 b", "S0 4", '"q', ""]
)
@pytest.mark.parametrize(
    ("reading", "metric"),
    [
        ("  {:>24}          1.14 msec task-clock   #  0.011 CPUs utilized", "  {:>24}         #  0.50  insn"),
        (",{},1.14,msec,task-clock,1140000,100.00,0.011,CPUs utilized", ",{},,,,,0.50,insn"),
        (";{};1,14;msec;task-clock;1140000;100,00;0;CPUs utilized", ";{};;;;;0,50;insn"),
    ],
    ids=["plain", "commas", "semicolons"],
)
def test_a_thread_may_have_any_name(name, reading, metric):
    thread = f"{name}-20351"
    assert astuple(parse_line(T + reading.format(thread)))[:5] == (1.5, thread, "task-clock", "msec", 1.14)
    assert parse_line(T + metric.format(thread)) is None


@pytest.mark.parametrize(
    "line", [",8,,l-2,900,100.00,,", ",8,,l-2,900,100.00,5,M/sec", "    8   l-2   # 5 M/sec"]
)
def test_an_event_that_ends_in_a_number_is_no_thread(line):
    assert astuple(parse_line(T + line))[:5] == (1.5, "", "l-2", "", 8)
