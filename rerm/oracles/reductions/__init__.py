"""Minimising over a set that is known only through a function of the user's."""
