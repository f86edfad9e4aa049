"""Linear probes on hidden states, and the controls beside them."""
