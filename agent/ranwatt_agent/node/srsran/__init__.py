"""The metrics and consoles of srsRAN 4G's srsenb, and of the srsRAN Project and OCUDU gNB."""
