"""The subcommands of `ranwatt-agent`."""
