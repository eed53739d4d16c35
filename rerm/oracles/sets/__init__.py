"""Descriptions of what an adversary may do."""
