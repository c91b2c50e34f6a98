"""What the example agents share. Nothing here decides whether one is safe."""
