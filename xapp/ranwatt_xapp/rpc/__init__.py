"""The xApp's gRPC server, with a service for nodes and a service for operators."""
