"""The `transformers-cfg` command, with a module for each subcommand."""
