"""From a spec to decisions. Nothing here talks to a node or imports pyinfra."""
