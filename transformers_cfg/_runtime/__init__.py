"""The runtime: `generate` and `stream`, and the interface that each adapter implements."""
