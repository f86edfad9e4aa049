"""Loading results, their statistics, and the rules of a verdict."""
