# snakemake --profile profiles/slurm --configfile config/paper.yaml
# Each job works out its own GPUs, memory and run time; see docs/cluster.md.
__use_yte__: true  # a value that starts with ? is Python
executor: slurm

# Fill these in if your cluster has no suitable defaults.
# default-resources:
#   slurm_partition: PARTITION
#   slurm_account: ACCOUNT

jobs: 100  # in the queue at once; --resources gpu=20 also caps the cards
retries: 2  # each asks for 1.5 times the memory and twice the time
keep-going: true
latency-wait: 60  # a shared file system shows a new file late

# With the wrong one, Snakemake waits for ever: squeue forgets a job minutes after its end, and
# sacct knows of none on a cluster without accounting.
slurm-status-command: >-
  ?"squeue" if __import__("os").system("sacct --jobs 1 >/dev/null 2>&1") else "sacct"
slurm-init-seconds-before-status-checks: 10

# The other rules use one core.
set-threads:
  generate: 2
  encode: 2
  fluency: 2
  detox: 2
  steer: 2
  score_steered: 2
  probe: 2
  control: 2
  baseline: 2
  fit: 2
  score_texts: 2
  score_generations: 2
  score_again: 2
  train_standin: 2
