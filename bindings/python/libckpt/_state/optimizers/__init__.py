"""Gives each optimizer and scheduler the saved state of its own parameters."""
