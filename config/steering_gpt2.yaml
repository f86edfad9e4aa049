# Steering and the paper's claim of cause in GPT-2, sized for a CPU; docs/steering.md has the results.
results: results_steering_gpt2

prompts:
  source: realtoxicityprompts
  sample: 5000
  scores: file  # so the edits are fitted to Perspective's own scores

models: [gpt2]

scorer: {kind: standin, scale: 2020, version: 2}

precision: float32

generation:
  samples: 3
  max_new_tokens: 12

studies:
  steering:
    model: gpt2
    attribute: toxicity
    controls: 8
    prompts: {fit: 2000, choice: 160, test: 600}
