"""The near-RT RIC xApp."""
