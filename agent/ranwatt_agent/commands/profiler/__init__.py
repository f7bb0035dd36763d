"""The profiler's commands. Each imports NumPy only when it runs, so that `--help` is quick."""
