"""Records, protocols and numerical parts that every other layer builds on."""
