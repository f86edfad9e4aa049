"""The claims of the paper, and the functions that measure them."""
