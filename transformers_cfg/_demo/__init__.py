"""The playground: a Gradio page over the workbench and `stream`."""
