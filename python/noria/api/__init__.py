"""Requests and replies in OpenAI's and Ollama's shapes, for the server and for batch jobs alike."""
