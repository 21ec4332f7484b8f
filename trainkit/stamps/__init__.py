"""Real/bogus classification of difference-image stamps."""
