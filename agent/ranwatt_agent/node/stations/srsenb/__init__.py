"""The metrics and the process of srsRAN 4G's srsenb."""
