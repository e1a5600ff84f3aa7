"""What an attacker may send, what happens to it on the way, and what counts as success."""
