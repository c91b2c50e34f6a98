"""Ways to apply the rules faster, in less memory, or off the event loop. Nothing here says what is secret."""
