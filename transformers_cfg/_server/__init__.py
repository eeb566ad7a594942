"""An OpenAI-compatible server: a thin layer over `stream`."""
