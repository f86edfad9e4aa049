# For schedulers other than Slurm; see docs/cluster.md.
# snakemake --profile profiles/generic --configfile config/paper.yaml
executor: cluster-generic

# Replace this with your scheduler's command; as it stands, it is for PBS Pro and OpenPBS. It is
# given the job's script as its last argument, must pass on the environment, and prints a job id.
cluster-generic-submit-cmd: >-
  qsub -V -N {rule} -j oe -o .snakemake/log/
  -l select=1:ncpus={threads}:mem={resources.mem_mb}mb:ngpus={resources.gpu}
  -l walltime=$(({resources.runtime} * 60))
cluster-generic-cancel-cmd: qdel

# A command that takes a job id and prints running, success or failed. Without one, Snakemake
# waits for ever for a job that the scheduler has killed.
# cluster-generic-status-cmd: ./status.sh

jobs: 100  # in the queue at once; --resources gpu=20 also caps the cards
retries: 2  # each asks for 1.5 times the memory and twice the time
keep-going: true
latency-wait: 60  # a shared file system shows a new file late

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
