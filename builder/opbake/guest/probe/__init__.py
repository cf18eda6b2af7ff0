"""Gathers facts about the Python that runs it. The host judges them."""
