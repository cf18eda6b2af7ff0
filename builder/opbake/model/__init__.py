"""Frozen data and tables that the other packages share. Nothing here reads or writes."""
