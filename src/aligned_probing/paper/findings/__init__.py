"""The claims of the paper: a function measures each, and `verdicts` gives its verdict."""
