"""The server side of the System One and OpenAI wires: a request's bytes to a `Call`, and its result to a body."""
