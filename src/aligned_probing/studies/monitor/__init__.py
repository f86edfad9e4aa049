"""Monitors: probes that read each token, with a threshold. docs/monitors.md has the design."""
