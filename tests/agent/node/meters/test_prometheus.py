import base64
import contextlib
import itertools

import pytest

from ranwatt_agent.node.meters.prometheus import PrometheusQuery
from ranwatt_agent.node.meters.sampled import PolledMeter
from ranwatt_common.errors import RanwattError
from tests.agent.node.meters.servers import giving, http_server, vector
from tests.waiting import eventually


def complaint(url):
    with pytest.raises(RanwattError) as raised:
        PrometheusQuery(url, "watts", timeout_s=60).sample()
    return str(raised.value)


@pytest.mark.parametrize(
    ("status", "body", "words"),
    [
        (401, "Unauthorized\n", "401 Unauthorized: it asks for a login"),
        (401, '{"status": "error", "error": "no token"}', "401 Unauthorized: it asks for a login"),
        (403, '{"message": "Access denied"}', "403 Forbidden"),
        (404, "404 page not found\n", "404 Not Found"),
        (502, "<html><h1>Bad Gateway</h1></html>", "502 Bad Gateway"),
        (503, "", "503 Service Unavailable"),
        (400, '{"status": "error", "errorType": "bad_data", "error": "parse"}', "refused the query: parse"),
    ],
)
def test_a_refusal_gives_its_status(status, body, words):
    with http_server(lambda _: (status, body)) as address:
        assert words in complaint(f"http://{address}")


@pytest.mark.parametrize("typed", ["p@ss/w#rd?", "p%40ss%2Fw%23rd%3F"])
def test_a_login_in_the_url_works_and_is_never_shown(typed):
    def answer(request):
        right = f"Basic {base64.b64encode(b'lab:p@ss/w#rd?').decode()}"
        return vector(120.5) if request.headers["Authorization"] == right else (401, "Unauthorized\n")

    with http_server(answer) as address:
        assert PrometheusQuery(f"http://lab:{typed}@{address}/", "watts", 60).sample().power_w == 120.5
        wrong = complaint(f"http://lab:hunter2@{address}")
    gone = complaint(f"http://lab:hunter2@{address}")
    assert "refuses the login" in wrong
    assert f"cannot reach Prometheus at http://{address}" in gone
    assert "hunter2" not in wrong + gone


@pytest.mark.parametrize(
    "query",
    [
        "sum(kepler_node_platform_joules_total)",
        'node_rapl_package_joules_total{path="[0]"}',
        "scaph_host_energy_microjoules / 1e6",
        "sum by (host) (pdu_power_watt_hours)",
        "1000 * plug_power_kWh",
        "shelly_energy_total",
    ],
)
def test_an_energy_counter_is_known_by_its_name(query):
    with pytest.raises(RanwattError, match=r"is an energy counter.*rate\(COUNTER\[1m\]\)"):
        PrometheusQuery("http://127.0.0.1:9", query)


@pytest.mark.parametrize(
    ("query", "span_ms"),
    [
        ("sum(rate(kepler_node_platform_joules_total[1m30s]))", 90_000),
        ("3600 * rate(sum(plug_wh)[20s:5s])", 20_000),
        ("host:joules_total:rate1m", None),
        ("pdu_watts_total", None),
        ("tasmota_energy_power_active_watts", None),
        ('ipmi_dcmi_power_consumption_watts{job="joules_total", slot=~"[12]"}', None),
    ],
)
def test_watts_pass_with_the_range_that_they_are_the_mean_of(query, span_ms):
    with (
        http_server(lambda _: vector(50)) as address,
        contextlib.closing(PolledMeter(PrometheusQuery(f"http://{address}", query), 0.005)) as meter,
    ):
        reading = eventually(meter.read)
    assert (reading.power_w, reading.power_span_ms) == (50, span_ms)


def test_a_value_that_only_rises_is_refused_also_after_its_reset():
    joules = itertools.chain(range(700, 1050, 50), itertools.count(10, 50))
    with http_server(giving(joules)) as address:
        query = PrometheusQuery(f"http://{address}", "plug", 60)
        for _ in range(2):
            with pytest.raises(RanwattError, match="only ever rises"):
                [query.sample() for _ in range(7)]


def test_power_that_has_fallen_once_may_rise_for_long():
    watts = [50, 49, *range(50, 70)]
    with http_server(giving(iter(watts))) as address:
        query = PrometheusQuery(f"http://{address}", "plug", 60)
        assert [query.sample().power_w for _ in watts] == watts
