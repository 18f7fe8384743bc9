"""The command line and all that only it needs. The library never imports this."""
