"""What the paper's exhibits and its findings both need."""
