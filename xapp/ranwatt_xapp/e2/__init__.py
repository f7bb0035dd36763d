"""Reads and controls gNBs over O-RAN's E2 interface: reports by E2SM-KPM, and PRB caps by E2SM-RC or CCC."""
