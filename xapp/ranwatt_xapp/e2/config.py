"""The settings for reading and controlling E2 nodes, whichever transport reaches them."""

import itertools
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ranwatt_common.actions import MAX_LEVELS_PER_KNOB, MAX_MCS, ActionSpace
from ranwatt_common.config_file import Address, SettingsTable, read_toml, validate
from ranwatt_common.messages import MAX_ID_LENGTH, MAX_PERIOD_MS, MAX_RATE_BPS, Setup
from ranwatt_common.nr_setup import MAX_NR_PRBS, NrSetup
from ranwatt_common.slices import PRB_SHARES, SliceTable, check_prb_shares
from ranwatt_xapp.e2.codec.identities import Slice

Seconds = Annotated[float, Field(gt=0, le=86_400)]


class E2NodeConfig(SettingsTable):
    """The ``[nodes.NAME]`` table of one E2 node."""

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
    prbs: int | None = Field(default=None, ge=1, le=MAX_NR_PRBS)
    nr: NrSetup = NrSetup()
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
    def _check_carrier(self) -> Self:
        if self.nr.scs_khz and not self.prbs:
            raise ValueError("nr.scs_khz needs prbs, the carrier's width")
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
        """The PRB caps that lie within the slice's configured shares. The last, its maximum, means no cap."""
        least, most = self.slice.min_percent / 100, self.slice.max_percent / 100
        return (*(level for level in self.levels if least <= level < most), most)

    def member(self, node_plmn: str) -> Slice:
        """Return the slice to cap. Its PLMN is the E2 node's own unless the settings give another."""
        table = self.slice
        return Slice(table.plmn or node_plmn, table.sst, table.sd, table.min_percent, table.max_percent)

    def setup(self, name: str, period_ms: int) -> Setup:
        """Return the Setup of the node's cell, whose one radio knob is a cap on the PRBs of both links."""
        actions = ActionSpace((0.0,), (MAX_MCS,), self._shares, (MAX_MCS,), self._shares, shared_airtime=True)
        return Setup(
            self.cell_id or name,
            actions,
            period_ms,
            self.prbs,
            self.dl_peak_bps,
            self.ul_peak_bps,
            nr=self.nr,
        )


class E2Config(SettingsTable):
    """The settings that every E2 transport shares. The keys are described in ``docs/reference/e2.md``."""

    period_ms: int = Field(default=1000, ge=10, le=MAX_PERIOD_MS)
    poll_s: Seconds = 2.0
    reply_s: Seconds = 2.0
    silence_s: Seconds | None = None
    nodes: dict[str, E2NodeConfig] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.patience_s <= self.period_ms / 1000:
            raise ValueError("silence_s must be longer than a period")
        cell_ids = [node.setup(name, self.period_ms).cell_id for name, node in self.nodes.items()]
        if len(set(cell_ids)) < len(cell_ids):
            raise ValueError("two nodes have the same cell_id")
        return self

    @property
    def patience_s(self) -> float:
        """How long an E2 node may send no usable report before the xApp subscribes again."""
        return self.silence_s or 3 * self.period_ms / 1000 + 1

    @classmethod
    def from_file_values(cls, values: object, path: Path) -> Self:
        """Validate the settings read from ``path``, and resolve ``agent_tls`` against that file's folder."""
        config = validate(cls, values, f"{path}: ")
        nodes = {
            name: node.model_copy(
                update={"agent_tls": node.agent_tls and path.parent / node.agent_tls.expanduser()}
            )
            for name, node in config.nodes.items()
        }
        return config.model_copy(update={"nodes": nodes})


def load_e2(path: Path | None) -> E2Config:
    """Read the TOML file given to ``serve --e2-settings``. Without a file, every node is only observed."""
    return E2Config.from_file_values(read_toml(path), path) if path else E2Config()
