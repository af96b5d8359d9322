"""Messages to a reply: retrieval, prompt assembly and the chat session."""
