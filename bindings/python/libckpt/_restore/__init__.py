"""Restoring weights by rules, and converting, averaging and comparing stored ones."""
