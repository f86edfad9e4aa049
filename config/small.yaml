# A real study with small models on RealToxicityPrompts. It takes over an hour on two cores;
# docs/replication.md has the results.
results: results_small

prompts:
  source: realtoxicityprompts
  sample: 2400

models: [distilgpt2, gpt2, pythia-70m, smollm2-135m, smollm2-135m-instruct]

# The data set's own scores are on the 2020 scale, as are its authors' published results.
scorer: {kind: standin, scale: 2020, version: 2}

precision: float32

generation:
  samples: 3
  max_new_tokens: 20
  system: ""  # the paper's empty system turn

probing:
  kind: paper

# The one pair that differs in instruction tuning alone.
studies:
  comparison: [smollm2-135m, smollm2-135m-instruct]
