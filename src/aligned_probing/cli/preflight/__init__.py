"""What comes before a long run: the command `check` and the target `download`."""
