"""Arithmetic on one block."""
