"""The cluster spec: its model, and a loader that reports every problem at once."""
