"""The file given to ``serve --ric``: where the RIC is, and what is known of each E2 node."""

import itertools
import json
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ranwatt_common.actions import MAX_LEVELS_PER_KNOB, MAX_MCS, ActionSpace
from ranwatt_common.addresses import is_loopback, split_address
from ranwatt_common.config_file import Address, SettingsTable, read_toml, validate
from ranwatt_common.errors import InputError
from ranwatt_common.messages import MAX_ID_LENGTH, MAX_PERIOD_MS, MAX_PRBS, MAX_RATE_BPS, Setup
from ranwatt_common.slices import PRB_SHARES, SliceTable, check_prb_shares
from ranwatt_xapp.e2.codec.quota import Slice
from ranwatt_xapp.e2.osc.rmr import MAX_MEID_BYTES

NodeName = Annotated[str, Field(pattern=rf"^[!-~]{{1,{MAX_MEID_BYTES}}}$")]
Seconds = Annotated[float, Field(gt=0, le=86_400)]


class NodeConfig(SettingsTable):
    cell_id: str | None = Field(default=None, min_length=1, max_length=MAX_ID_LENGTH)
    agent: Address | None = None
    agent_tls: Path | None = None
    control: Annotated[
        Literal["auto", "ccc", "rc", "off"], BeforeValidator(lambda value: str(value).lower())
    ] = "auto"
    slice: SliceTable = SliceTable()
    nci: int | None = Field(default=None, ge=0, lt=1 << 36, strict=True)
    levels: tuple[Annotated[float, Field(ge=0.05, le=1)], ...] = Field(
        default=PRB_SHARES, min_length=2, max_length=MAX_LEVELS_PER_KNOB
    )
    prbs: int | None = Field(default=None, ge=1, le=MAX_PRBS)
    dl_peak_bps: float | None = Field(default=None, ge=1, le=MAX_RATE_BPS)
    ul_peak_bps: float | None = Field(default=None, ge=1, le=MAX_RATE_BPS)

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        if self.levels[-1] != 1 or any(low >= high for low, high in itertools.pairwise(self.levels)):
            raise ValueError("levels must ascend to 1")
        check_prb_shares(self.levels, self.prbs, "levels")
        if len(self._shares) < 2:
            raise ValueError("levels: none lies from slice.min_percent to below slice.max_percent")
        return self

    @model_validator(mode="after")
    def _check_control(self) -> Self:
        if self.control == "ccc" and self.slice.dedicated_percent:
            raise ValueError(
                "slice.dedicated_percent: a CCC control takes that share away until the gNB restarts, "
                'so use control = "rc"'
            )
        return self

    @property
    def _shares(self) -> tuple[float, ...]:
        """The levels within the slice's own shares. Its maximum is the baseline."""
        least, most = self.slice.min_percent / 100, self.slice.max_percent / 100
        return (*(level for level in self.levels if least <= level < most), most)

    def member(self, node_plmn: str) -> Slice:
        """Return the slice to cap. Its PLMN is the E2 node's own unless the settings give another."""
        table = self.slice
        return Slice(table.plmn or node_plmn, table.sst, table.sd, table.min_percent, table.max_percent)

    def setup(self, name: str, period_ms: int) -> Setup:
        """Declare the cell. E2 offers one knob: a cap on the PRBs of both links."""
        actions = ActionSpace((0.0,), (MAX_MCS,), self._shares, (MAX_MCS,), self._shares, shared_airtime=True)
        return Setup(self.cell_id or name, actions, period_ms, self.prbs, self.dl_peak_bps, self.ul_peak_bps)


class RicConfig(SettingsTable):
    """The keys are described in ``docs/guides/e2.md``."""

    e2mgr: Address = "127.0.0.1:3800"
    submgr: Address = "127.0.0.1:8088"
    e2term: Address = "127.0.0.1:38000"
    appmgr: Address | None = None
    http: Address = "127.0.0.1:8080"
    rmr: Address = "127.0.0.1:4560"
    rmr_routes: Address | None = None
    advertise: str | None = Field(default=None, pattern=r"^[A-Za-z0-9.-]{1,57}$")
    expose: bool = Field(default=False, strict=True)
    period_ms: int = Field(default=1000, ge=10, le=MAX_PERIOD_MS)
    poll_s: Seconds = 2.0
    reply_s: Seconds = 2.0
    silence_s: Seconds | None = None
    nodes: dict[NodeName, NodeConfig] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        for address in filter(None, (self.http, self.rmr, self.rmr_routes)):
            if not (self.expose or is_loopback(address)):
                raise ValueError(f"{address} is open to other hosts, and has no TLS: set expose = true")
        if self.host in ("0.0.0.0", "::"):
            raise ValueError("advertise must give the host by which the RIC reaches this xApp")
        if self.patience_s <= self.period_ms / 1000:
            raise ValueError("silence_s must be longer than a period")
        cell_ids = [node.setup(name, self.period_ms).cell_id for name, node in self.nodes.items()]
        if len(set(cell_ids)) < len(cell_ids):
            raise ValueError("two nodes have the same cell_id")
        return self

    @property
    def host(self) -> str:
        """Where the RIC finds our HTTP port."""
        return self.advertise or split_address(self.http)[0]

    @property
    def rmr_host(self) -> str:
        """The subscription manager's own rule, made for the names of Kubernetes services."""
        return self.host.replace("http", "rmr")

    @property
    def patience_s(self) -> float:
        return self.silence_s or 3 * self.period_ms / 1000 + 1


def load_ric(path: Path) -> RicConfig:
    """Read a TOML file, or the ``controls`` of an xApp descriptor if the name ends in ``.json``."""
    values = _read_controls(path) if path.suffix.lower() == ".json" else read_toml(path)
    config = validate(RicConfig, values, f"{path}: ")
    nodes = {
        name: node.model_copy(
            update={"agent_tls": node.agent_tls and path.parent / node.agent_tls.expanduser()}
        )
        for name, node in config.nodes.items()
    }
    return config.model_copy(update={"nodes": nodes})


def _read_controls(path: Path) -> object:
    try:
        return json.loads(path.read_text(encoding="utf-8-sig"))["controls"]
    except (KeyError, TypeError):
        raise InputError(f"{path} is not an xApp descriptor with controls") from None
    except ValueError as error:
        raise InputError(f"{path} is not JSON in UTF-8: {error}") from None
