"""From a file or a data frame, however it is spelled, to a checked log."""
