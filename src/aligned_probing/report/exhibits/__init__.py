"""The tables and figures that any study can have."""
