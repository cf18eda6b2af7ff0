"""Building a Plan stage by stage, and taking the stages that a registry already has."""
