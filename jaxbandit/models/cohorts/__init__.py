"""The model of the agents of bounded size. docs/conversion-ts.md has all of its equations."""
