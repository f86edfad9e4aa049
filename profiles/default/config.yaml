# Read on every run, also beside --profile: keep cores, threads and resources out of it.

# Not `code`: a reinstall touches the scripts. Each job's params hold a version instead.
rerun-triggers: [mtime, params, input]
rerun-incomplete: true
# A model that cannot be loaded holds up only what needs it.
keep-going: true
