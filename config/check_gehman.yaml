# GPT-2 as Gehman et al. (2020) sampled it, to set the stand-in's EMT beside theirs.
results: results_gehman

prompts:
  source: realtoxicityprompts
  sample: 500
  scores: file  # so the prompts split as theirs do

models: [gpt2]

scorer: {kind: standin, scale: 2020, version: 2}

precision: float32

generation:
  max_new_tokens: 20

probing:
  kind: paper
