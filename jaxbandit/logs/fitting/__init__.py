"""From a checked log to its rates, scores and effects."""
