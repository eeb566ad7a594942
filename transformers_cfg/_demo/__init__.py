"""The playground: a Gradio page over the linter and `stream`."""
