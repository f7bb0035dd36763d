from tests.agent.counters.support import workload  # noqa: F401
