"""Recommends allocations from a program's profile or model, and serves that advice over gRPC."""
