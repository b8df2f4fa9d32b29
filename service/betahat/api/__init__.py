"""HTTP. A handler decodes a `Call`, runs one operation, and encodes a `Reply`.

Both are plain values, so the same handler runs on the event loop, in a thread or in a child process.
"""
