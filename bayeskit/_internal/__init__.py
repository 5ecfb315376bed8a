"""Utilities that every layer uses, and that are not public."""
