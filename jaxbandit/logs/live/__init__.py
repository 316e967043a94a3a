"""Any agent on real traffic, with its events in SQLite."""
