"""The way back from each change to a cell or a host: a journal on disk, and a watchdog that acts on it."""
