"""What every part of the package uses."""

__version__ = "0.1.0"
