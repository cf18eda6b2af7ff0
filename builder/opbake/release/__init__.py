"""Publishing verified images."""
