"""Tiny GGUF files, written with the gguf package."""
