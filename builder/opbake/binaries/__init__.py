"""Readers for compiled libraries. They take bytes, so an image needs no binutils."""
