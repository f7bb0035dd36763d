from contextlib import closing

import pytest

from ranwatt_agent.node.telemetry.server import TelemetryServer
from ranwatt_common.actions import ActionSpace
from ranwatt_common.errors import RanwattError
from ranwatt_common.messages import Report, Setup
from ranwatt_xapp.e2.host_agent import HostAgentClient
from tests.common.certificates import Authority


def test_power_comes_back_though_the_certificates_were_away_while_the_agent_failed(tmp_path):
    authority = Authority(tmp_path)
    folder = authority.client("xapp")
    setup = Setup("du", ActionSpace.full(), period_ms=1000)
    with (
        closing(TelemetryServer(setup, "127.0.0.1:0", authority.server())) as server,
        closing(HostAgentClient(server.address, folder, period_ms=1000, timeout_s=60)) as agent,
    ):
        (folder / "tls.key").unlink()
        with pytest.raises(RanwattError, match="not reporting"):
            agent.sample()
        server.publish(Report(1, power_w=12.5))
        assert agent.sample().report.power_w == 12.5
