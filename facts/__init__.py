"""What is true of a node. Each fact is a shell command and a pure parser."""
