import pytest

from ranwatt_sim.host.hardware import Hardware
from ranwatt_sim.host.server import simulated_host
from tests.agent.profiler.counters.support import kernel_state


@pytest.fixture
def make_host(tmp_path):
    """Builds a simulated host. Whatever the test does, it must end as it began."""
    made = []

    def make(prepare=lambda kernel: None, **hardware):
        host = simulated_host(tmp_path / str(len(made)), Hardware(**hardware))
        prepare(host.machine)
        made.append((host, kernel_state(host.machine.root)))
        return host

    yield make
    for host, before in made:
        assert kernel_state(host.machine.root) == before
        assert host.journal.load() is None
