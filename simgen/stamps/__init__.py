"""Real and bogus difference-image stamps."""
