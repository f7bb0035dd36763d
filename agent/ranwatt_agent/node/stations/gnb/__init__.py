"""The metrics of the srsRAN Project and OCUDU gNB."""
