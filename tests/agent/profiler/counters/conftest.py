from tests.agent.profiler.counters.support import workload  # noqa: F401
