import contextlib

import pytest

from tests.agent.node.rigs import Agent


@pytest.fixture(autouse=True)
def journal(tmp_path, monkeypatch):
    monkeypatch.setenv("RANWATT_JOURNAL_DIR", str(tmp_path / "journal"))
    return tmp_path / "journal"


@pytest.fixture(autouse=True)
def host_with_one_package(tmp_path_factory, monkeypatch):
    """The `gnb` meter is refused on a host with several CPU packages, which the tests may well run on."""
    root = tmp_path_factory.mktemp("host")
    (cpu := root / "sys/devices/system/cpu/cpu0/topology").mkdir(parents=True)
    (cpu / "physical_package_id").write_text("0")
    (cpu.parents[1] / "online").write_text("0")
    (root / "proc").symlink_to("/proc")
    monkeypatch.setenv("RANWATT_HOST_ROOT", str(root))


@pytest.fixture
def closing():
    """Return a function that has its argument closed after the test, last first."""
    with contextlib.ExitStack() as stack:
        yield lambda thing: stack.enter_context(contextlib.closing(thing))


@pytest.fixture
def start_node(tmp_path, closing):
    def start(config, xapp, *options):
        arguments = ("node", "--config", config, "--xapp", xapp.address, "--metrics", "127.0.0.1:0", *options)
        return closing(Agent(tmp_path, *arguments))

    return start
