"""The numbers behind the tables and figures: plain functions on arrays and frames."""
