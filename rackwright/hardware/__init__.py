"""Pure types and topology: no node, no network, no pyinfra."""
