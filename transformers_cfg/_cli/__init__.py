"""The `transformers-cfg` command: one module a subcommand."""
