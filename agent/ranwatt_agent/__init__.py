"""The host agent: attaches base stations, and profiles and predicts workloads."""
