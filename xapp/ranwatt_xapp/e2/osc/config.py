"""The file given to ``serve --ric``: the O-RAN SC RIC's addresses, and the settings of each E2 node."""

import json
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from ranwatt_common.addresses import is_loopback, split_address
from ranwatt_common.config_file import Address, read_toml
from ranwatt_common.errors import InputError
from ranwatt_xapp.e2.config import E2Config, E2NodeConfig
from ranwatt_xapp.e2.osc.rmr import MAX_MEID_BYTES


class RicConfig(E2Config):
    """The settings of ``serve --ric``. The keys are described in ``docs/reference/e2.md``."""

    e2mgr: Address = "127.0.0.1:3800"
    submgr: Address = "127.0.0.1:8088"
    e2term: Address = "127.0.0.1:38000"
    appmgr: Address | None = None
    http: Address = "127.0.0.1:8080"
    rmr: Address = "127.0.0.1:4560"
    rmr_routes: Address | None = None
    advertise: str | None = Field(default=None, pattern=r"^[A-Za-z0-9.-]{1,57}$")
    expose: bool = Field(default=False, strict=True)
    nodes: dict[Annotated[str, Field(pattern=rf"^[!-~]{{1,{MAX_MEID_BYTES}}}$")], E2NodeConfig] = {}

    @model_validator(mode="after")
    def _check_addresses(self) -> Self:
        for address in filter(None, (self.http, self.rmr, self.rmr_routes)):
            if not (self.expose or is_loopback(address)):
                raise ValueError(f"{address} is open to other hosts, and has no TLS: set expose = true")
        if self.host in ("0.0.0.0", "::"):
            raise ValueError("advertise must give the host by which the RIC reaches this xApp")
        return self

    @property
    def host(self) -> str:
        """The host name or address at which the RIC reaches the xApp's HTTP port."""
        return self.advertise or split_address(self.http)[0]

    @property
    def rmr_host(self) -> str:
        """The host name for RMR. The RIC derives it from the HTTP host, to suit Kubernetes services."""
        return self.host.replace("http", "rmr")


def load_ric(path: Path) -> RicConfig:
    """Read a TOML file, or the ``controls`` of an xApp descriptor if the name ends in ``.json``."""
    values = _read_controls(path) if path.suffix.lower() == ".json" else read_toml(path)
    return RicConfig.from_file_values(values, path)


def _read_controls(path: Path) -> object:
    try:
        return json.loads(path.read_text(encoding="utf-8-sig"))["controls"]
    except (KeyError, TypeError):
        raise InputError(f"{path} is not an xApp descriptor with controls") from None
    except ValueError as error:
        raise InputError(f"{path} is not JSON in UTF-8: {error}") from None
