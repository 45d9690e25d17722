"""A run as one web page, from what its folder holds. It needs neither model nor data."""
