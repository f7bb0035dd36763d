"""The code that both the xApp and the host agent use."""
