"""The `pilotage` command: one module a subcommand."""
