"""What the xApp and the host agent both need."""
