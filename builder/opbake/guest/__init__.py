"""Code that runs inside containers, under Python 3.8 or later.

It imports the standard library, torch, DeepSpeed and build tools, and never the rest of opbake.
"""
