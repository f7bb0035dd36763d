from itertools import accumulate

from pytest import approx

from tests.agent.node.stations.srsran.records import decoded, enb_record, enb_ue, gnb_cells, gnb_ue


def test_srsenb_s_bler_is_a_share_and_unknown_where_nothing_was_sent():
    ues = enb_ue(70, dl_bitrate=3e6, dl_bler=4.0), enb_ue(71, dl_bitrate=1e6, dl_bler=20.0), enb_ue(72)
    [report] = decoded(enb_record(1, *ues))
    assert (report.downlink.bler, report.uplink.bler) == (approx(0.08), None)


def test_the_gnb_s_bler_counts_transmissions():
    near = gnb_ue(0, dl_mcs=27, dl_brate=9e6, dl_nof_ok=100, dl_nof_nok=0)
    far = gnb_ue(1, dl_mcs=0, dl_nof_ok=0, dl_nof_nok=25)
    [report] = decoded(gnb_cells(1, near, far))
    assert (report.downlink.bler, report.uplink.bler) == (approx(0.2), None)


def test_srsenb_s_lifetime_mean_gives_the_recent_delay_and_an_idle_bearer_none():
    delays_ms = [20.4] * 40 + [150.0] * 10
    means_s = [int(total / count) / 1000 for count, total in enumerate(accumulate(delays_ms), 1)]
    ues = [enb_ue(total=count * 10**6, latency=mean_s) for count, mean_s in enumerate(means_s, 1)]
    reports = decoded(*(enb_record(at_s, ue) for at_s, ue in enumerate([*ues, ues[-1]], 1)))
    found_ms = [report.downlink.delay_ms for report in reports]
    assert means_s[-1] == 0.046
    assert (found_ms[2:40], found_ms[45:50]) == (approx([20] * 38), approx([150] * 5, abs=10))
    assert found_ms[50] is None


def test_a_um_bearer_has_no_delay():
    reports = decoded(*(enb_record(n, enb_ue(total=n * 10**6, dl_bitrate=8e6)) for n in (1, 2, 3)))
    assert reports[-1].downlink.delay_ms is None


def test_the_gnb_s_delay_is_known_only_while_its_queue_is_steady_and_its_sum_cannot_wrap():
    def period(at_s, sdus, latency_us, queued_bytes):
        sent = {"num_sdus": sdus, "num_sdu_bytes": 1000 * sdus, "sum_sdu_latency_us": latency_us}
        rlc = {"timestamp": at_s - 0.1, "rlc_metrics": {"ue_id": 0, "drb_id": 1, "tx": sent}}
        return rlc, gnb_cells(at_s, gnb_ue(dl_bs=queued_bytes))

    periods = [(1, 1000, 3e7, 30_000), (2, 1000, 3e7, 30_000), (3, 2, 5e5, 0), (4, 9000, 1e9, 6e6)]
    periods.append((5, 9000, 6e9 % 2**32, 6e6))
    reports = decoded(*(message for each in periods for message in period(*each)))
    assert [report.downlink.delay_ms for report in reports] == [None, approx(30), None, None, None]
