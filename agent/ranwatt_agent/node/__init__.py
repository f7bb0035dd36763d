"""The agent's side of the stream to the xApp, and the base stations behind it."""
