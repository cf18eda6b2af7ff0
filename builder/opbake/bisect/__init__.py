"""Finding the change between two locks that breaks an image."""
