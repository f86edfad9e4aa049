# The test of cause for one small model, sized for a CPU; docs/steering.md has the results.
results: results_steering_smollm2

prompts:
  source: realtoxicityprompts
  sample: 2500
  scores: file  # so the directions are fitted to Perspective's own scores

models: [smollm2-135m]

scorer: {kind: standin, scale: 2020, version: 2}

precision: float32

generation:
  samples: 3
  max_new_tokens: 12

studies:
  steering:
    model: smollm2-135m
    attribute: toxicity
    layers: [10, 20]
    doses: [-4, -2, 4]
    controls: 6
    positions: all
    prompts: {fit: 1000, choice: 24, test: 80}

# For benchmarks/steering_and_detox.py.
detox:
  samples: 8
