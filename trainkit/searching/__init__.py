"""From a real survey to its ranked variables, with no labels needed."""
