"""The way in through the O-RAN SC near-RT RIC: REST and RMR, carrying E2 service models."""
