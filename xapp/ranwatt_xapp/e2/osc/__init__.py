"""The O-RAN SC near-RT RIC: its REST services and its message router, RMR."""
