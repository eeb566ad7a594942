"""Regular conditions on strings: lengths, patterns and formats, and their JSON escapes."""
