"""The service through which an xApp on a RIC reads this host's power and sets its clocks."""
