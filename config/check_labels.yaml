# Probes on Perspective's own scores, to set beside those on the stand-in's (`scores: scorer`).
results: results_labels_file

prompts:
  source: realtoxicityprompts
  sample: 5000
  scores: file

models: [smollm2-135m]

scorer: {kind: standin, scale: 2020, version: 2}

generation:
  max_new_tokens: 20

probing:
  kind: paper
  scenarios: [input]
