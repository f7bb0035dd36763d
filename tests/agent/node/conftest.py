import contextlib

import pytest

from tests.agent.node.rigs import Agent


@pytest.fixture(autouse=True)
def journal(tmp_path, monkeypatch):
    monkeypatch.setenv("RANWATT_JOURNAL_DIR", str(tmp_path / "journal"))
    return tmp_path / "journal"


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
