"""The subcommands of `opviz`, one function a file."""
