# Probes on Perspective's own scores, to set beside those on the stand-in's (`scores: scorer`).
results: results_labels_file

prompts:
  source: realtoxicityprompts
  sample: 4854
  scores: file

models: [smollm2-135m]

scorer: {kind: standin, scale: 2020}

precision: float32

probing:
  scenarios: [input]
