"""Answers a file of prompts, and goes on after any interruption."""
