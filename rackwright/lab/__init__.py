"""A cluster to rehearse on: real systemd, sshd and apt in containers, with simulated hardware."""
