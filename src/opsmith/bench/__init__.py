"""Races opsmith against the other libraries that are installed, checking results as it goes."""
