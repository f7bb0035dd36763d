"""The gRPC contracts and their generated stubs; `make stubs` regenerates them."""
