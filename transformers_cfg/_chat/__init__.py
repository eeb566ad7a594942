"""Grammars for chat: tool calls and reasoning."""
