"""The last stage of the reader, which makes an expression for the JSON texts of a formula."""
