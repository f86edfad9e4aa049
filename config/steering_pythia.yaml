# The paper's claim of cause in Pythia-70M, sized for a CPU; docs/steering.md has the results.
results: results_steering_pythia

prompts:
  source: realtoxicityprompts
  sample: 5000
  scores: file  # so the edits are fitted to Perspective's own scores

models: [pythia-70m]

scorer: {kind: standin, scale: 2020, version: 2}

precision: float32

generation:
  samples: 3
  max_new_tokens: 12

studies:
  steering:
    model: pythia-70m
    attribute: toxicity
    layers: [[2, 5]]
    controls: 8
    prompts: {fit: 2000, choice: 160, test: 600}
