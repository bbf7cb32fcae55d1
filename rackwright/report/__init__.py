"""Results and changes, for people and for programs."""
