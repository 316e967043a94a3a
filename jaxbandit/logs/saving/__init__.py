"""Agents and their states in files."""
