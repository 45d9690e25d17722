"""Scores that are right for Chinese too. Each is a function of all the examples' outcomes."""
