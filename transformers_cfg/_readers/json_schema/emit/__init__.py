"""The expression that writes the JSON values of a formula."""
