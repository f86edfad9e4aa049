"""From a config to Snakemake's jobs, and which must run. No network, torch or matplotlib."""
