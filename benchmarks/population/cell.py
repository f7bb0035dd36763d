"""A drawn cell's physics, which share nothing with the simulator's but 3GPP's tables."""

import numpy as np

from benchmarks.population.radios import Lte, Nr
from benchmarks.population.traits import REACH_SNR_DB, load_shares, wander
from ranwatt_common.messages import Link, Processing, Report, Setup

LINK_FAILURE_PERIODS = 3
"""A UE that is out of reach for so long is dropped."""
UPLOAD_PERIODS = 20


def download_speed(capacity, load):
    """Return C·Σ uⁿ / Σ n·uⁿ for u = load / C: processor sharing among at most ten downloads."""
    u = np.minimum(load / np.maximum(capacity, 1), 1e3)
    return capacity * np.polyval(np.ones(10), u) / np.polyval(np.arange(10.0, 0, -1), u)


class Cell:
    """The conditions are drawn once, so every policy meets the same load, channel and noise.

    The methods that take `at` work on one period or on many, and on knob levels that broadcast with them.
    """

    def __init__(self, traits):
        self.traits, periods, ues = traits, traits.periods, len(traits.snrs_db)
        rng = np.random.default_rng(traits.seed)
        self.setup = Setup(
            f"cell-{traits.seed}",
            traits.space,
            1000,
            traits.prbs,
            power_excludes_radio=bool(traits.host),
            nr=traits.gnb and traits.gnb.declared,
        )
        self.radio = Nr(traits) if traits.gnb else Lte(traits)
        self.baseline = dict(self.setup.uncontrolled.items())
        fades = wander(rng, (periods, ues + 2), traits.fading_memory)
        fades_db = traits.fading_db * (fades[:, :1] + fades[:, 1:]) / np.sqrt(2)
        self.snr_db, self.ul_snr_db = traits.snrs_db + fades_db[:, 1:], traits.ul_snr_db + fades_db[:, 0] / 2
        self.awake = np.ones((periods, ues), bool)
        self.awake[np.arange(periods) % 40 >= 15, : traits.idle_ues] = False

        everyone = np.ones((periods, ues), bool)
        rates_bps = self.rates_bps(slice(None), self.baseline, everyone)
        usual_bps = [np.median(each) for each in self._capacities(rates_bps, self.baseline)]
        dl_bps = usual_bps[0] * load_shares(traits, rng) * self.awake.mean(1)
        self.load_bps = np.column_stack(
            [dl_bps, np.minimum(traits.uplink_share * dl_bps, 0.8 * usual_bps[1])]
        )
        if traits.host and (start := traits.host.upload_at):
            upload = slice(start, start + UPLOAD_PERIODS)
            self.awake[upload], self.load_bps[upload, 1] = True, 1.1 * usual_bps[1]
        jitter = 0.01 if traits.traffic == "step" else traits.jitter
        self.offered_bps = self.load_bps * rng.lognormal(0, jitter, (periods, 2))
        self.warmth = 1 + 0.002 * wander(rng, periods, 0.998)
        self._noise, self._gumbel = rng.normal(size=(periods, 5 + ues)), rng.gumbel(size=periods)
        self._stalled = rng.random(periods) < (traits.host.stalls if traits.host else 0)
        self._queue_bits = 0.1 * np.array(usual_bps) if traits.udp else 0.3 * np.array(usual_bps)

        self.period = 0
        self._backlog_bits, self._out_of_reach = np.zeros(2), np.zeros(ues, int)
        self._powers_w, self._reading_w = [], None

    def rates_bps(self, at, levels, heard=None):
        """Return each link's rate on all its PRBs. The UEs have equal traffic, so theirs add harmonically."""
        heard = self.awake[at] if heard is None else heard
        radio = self.radio
        snr_db = self.snr_db[at] + np.asarray(levels["tx_power_db"])[..., None]
        own = radio.rate(0, snr_db, levels["dl_mcs"])
        dl = np.maximum(heard.sum(-1), 1) / np.maximum((heard / own).sum(-1), 1 / radio.peak)
        return radio.scale * dl, radio.scale * radio.rate(1, self.ul_snr_db[at], levels["ul_mcs"])

    def in_reach(self, at, tx_power_db):
        """Return whether every UE that is awake hears the cell."""
        return np.where(self.awake[at], self.snr_db[at], np.inf).min(-1) + tx_power_db >= REACH_SNR_DB

    def carry(self, at, levels, demands_bps=None, heard=None):
        """Return each link's capacity, traffic served and airtime used, and the power."""
        demands_bps = self.offered_bps[at].T if demands_bps is None else demands_bps
        rates_bps, traits = self.rates_bps(at, levels, heard), self.traits
        capacities = self._capacities(rates_bps, levels)
        served = [np.minimum(*pair) for pair in zip(demands_bps, capacities, strict=True)]
        used = [bps / rate for bps, rate in zip(served, rates_bps, strict=True)]
        work_w = sum(
            watts * load for watts, load in zip(traits.link_w, self._loads(used, served), strict=True)
        )
        gain = 10 ** (traits.amplifier_exponent * levels["tx_power_db"] / 10)
        pilot_share = self.radio.pilot_share
        amplifier_w = traits.amplifier_w * gain * (pilot_share + (1 - pilot_share) * used[0])
        if host := traits.host:
            core, uncore = self._clock_shares(levels)
            clocks = (core**2.5 + uncore**1.5) / 2 if host.uncore else core**2.5
            work_w = work_w * core + traits.idle_w * host.clock_share * clocks
        return capacities, served, used, self.warmth[at] * (traits.idle_w + work_w + amplifier_w)

    def slot_shares(self, at, levels, used, served):
        """Return the slowest and the mean slot as shares of the deadline, stalls apart."""
        host, loads = self.traits.host, self._loads(used, served)
        core, uncore = self._clock_shares(levels)
        slowdown = 0.75 / core + 0.25 / uncore if host.uncore else 0.95 / core + 0.05
        empty = host.empty * np.where(self.awake[at].any(-1), 1, 0.8)
        mean = peak = empty + host.full[0] * loads[0] + host.full[1] * loads[1]
        if host.fills_slots:
            caps, slots = self._capacities((1, 1), levels), self.radio.slots_per_s
            busy = [slots * share / cap for share, cap in zip(used, caps, strict=True)]
            full = [
                t * load * slots / np.maximum(n, 1) for t, load, n in zip(host.full, loads, busy, strict=True)
            ]
            kinds = (0, slots), (full[0], busy[0]), (full[1], busy[1]), (sum(full), busy[0] * busy[1] / slots)
            slowest = [(empty + time) * (n >= 1) * (n / slots) ** host.tail for time, n in kinds]
            peak = np.max(np.broadcast_arrays(*slowest), axis=0)
        return slowdown * peak * np.exp(host.tail * (4 + self._gumbel[at])), slowdown * mean

    def step(self, action):
        """Run a period. Return its Report, and what really happened."""
        at, traits, levels = self.period, self.traits, dict(action.items())
        self.period += 1
        awake, snr_db = self.awake[at], self.snr_db[at] + action.tx_power_db
        reached = snr_db >= REACH_SNR_DB
        heard = awake & reached & (self._out_of_reach < LINK_FAILURE_PERIODS)
        self._out_of_reach = np.where(awake & ~reached, self._out_of_reach + 1, 0)
        dropped = int(np.sum(self._out_of_reach == LINK_FAILURE_PERIODS))
        listed = int(np.sum(awake & (self._out_of_reach < LINK_FAILURE_PERIODS)))

        arrivals = self.offered_bps[at] * heard.sum() / max(awake.sum(), 1)
        before = self._backlog_bits * heard.any()
        capacities, served, used, power_w = self.carry(at, levels, arrivals + before, heard)
        self._backlog_bits = np.minimum(arrivals + before - served, self._queue_bits)
        if traits.admitted_only or not traits.udp:
            arrivals = np.maximum(served + self._backlog_bits - before, 0)
        noise = self._noise[at]
        snrs_db = (
            (snr_db + 0.2 * noise[5:])[heard],
            np.array([self.ul_snr_db[at] + 0.2 * noise[0]] * bool(served[1])),
        )
        links = [
            self._link(
                snrs_db[i],
                levels[f"{k}_mcs"],
                arrivals[i],
                served[i] * (1 + 0.005 * noise[1 + i]),
                used[i],
                i,
            )
            for i, k in enumerate(("dl", "ul"))
        ]
        processing, made_late = Processing(), False
        if traits.host:
            peak, mean = map(float, self.slot_shares(at, levels, used, served))
            made_late = peak > 1 >= self.slot_shares(at, self.baseline | self._radio(levels), used, served)[0]
            peak += 1.5 * self._stalled[at]
            processing = Processing(float(peak), mean * float(np.exp(0.02 * noise[3])), int(peak > 1))
        counts = {"ue_count": listed, "ues_lost": dropped}
        report = Report(
            self.period,
            action,
            *links,
            self._read_meter(float(power_w), noise[4]),
            processing=processing,
            **{name: count for name, count in counts.items() if name not in traits.absent},
        )
        truth = {
            "capacity_bps": np.array(capacities) * heard.sum() / max(awake.sum(), 1),
            "served_bps": served,
            "power_w": power_w,
            "dropped": dropped,
            "made_late": made_late,
            "tx_power_db": action.tx_power_db,
        }
        return report, truth

    def _link(self, snrs_db, mcs_cap, arrivals_bps, throughput_bps, used, index):
        backlog_bits = self._backlog_bits[index]
        fields = {"airtime_used": min(used, 1), "backlog_bits": round(backlog_bits)}
        if len(snrs_db):
            cqis = self.radio.cqi(index, snrs_db)
            fields |= {"cqi_mean": cqis.mean(), "cqi_variance": cqis.var(), "cqi_worst": cqis.min()}
        if throughput_bps:
            fields |= {"mcs_used": self.radio.mcs(index, snrs_db, mcs_cap).mean()}
            fields |= {"delay_ms": 8 + 4 * used + 1000 * backlog_bits / throughput_bps}
        return Link(
            arrivals_bps=float(arrivals_bps),
            throughput_bps=float(throughput_bps),
            arrivals_admitted_only=self.traits.admitted_only or not self.traits.udp,
            **{
                k: v if k == "backlog_bits" else float(v)
                for k, v in fields.items()
                if k not in self.traits.absent
            },
        )

    def _read_meter(self, power_w, noise):
        """A slow meter gives the mean since its last reading, and repeats it until the next."""
        traits = self.traits
        self._powers_w.append(power_w)
        if self._reading_w is None or len(self._powers_w) == traits.meter_periods:
            reading_w = float(np.mean(self._powers_w) * (1 + traits.meter_noise * noise))
            step_w = traits.meter_step_w
            self._reading_w, self._powers_w = step_w * round(reading_w / step_w) if step_w else reading_w, []
        return self._reading_w

    def _capacities(self, rates_bps, levels):
        caps = levels["dl_airtime"], levels["ul_airtime"]
        return [rates_bps[link] * self.radio.granted(link, cap) for link, cap in enumerate(caps)]

    def _loads(self, used, served):
        """Return each link's work as a share of the most: half follows the airtime, and half the bits."""
        peak_bps = self.radio.peak * self.radio.scale
        return [(share + bps / peak_bps) / 2 for share, bps in zip(used, served, strict=True)]

    def _clock_shares(self, levels):
        return levels["cpu_mhz"] / 3000, levels.get("uncore_mhz", 2400) / 2400

    def _radio(self, levels):
        return {knob: level for knob, level in levels.items() if not knob.endswith("_mhz")}
