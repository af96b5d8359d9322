"""`serve`: an OpenAI-compatible API, and a web page to chat with a model and inspect it."""
