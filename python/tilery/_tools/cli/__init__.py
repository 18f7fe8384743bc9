"""The `tilery` command: a module for each subcommand."""
