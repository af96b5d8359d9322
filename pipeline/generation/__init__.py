"""Text generation: build a request, reserve its maximum cost, send it, and store the response."""
