"""What another policy would have converted."""
