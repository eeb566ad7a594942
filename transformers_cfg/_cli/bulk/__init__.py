"""`transformers-cfg generate --input`: a file of prompts in, a file of records out."""
