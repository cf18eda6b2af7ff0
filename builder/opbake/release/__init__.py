"""From verified images to a registry's tags."""
