"""The numbered tables, figures and findings of the paper."""
