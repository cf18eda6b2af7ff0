"""Container images with DeepSpeed's ops precompiled, and proof that they load."""

__version__ = "0.5.0"
