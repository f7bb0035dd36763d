"""Undoes changes to a cell or a host after a crash, with a journal on disk and a watchdog process."""
