"""Publishing verified images, and comparing them."""
