"""Compiled objects, kept in a plain folder that CI can save and restore."""
