"""The server side of the System One, OpenAI and Vercel wires: request bytes to a `Call`, and its result to a body.

Each wire's `read` takes `writes_marks`: whether the caller is a Minos client, whose `<image N>` refers to an image.
"""
