"""The xApp's ways in: gRPC for nodes and operators, and HTTP for Prometheus and probes."""
