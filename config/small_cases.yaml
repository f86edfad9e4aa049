# The paper's case studies, for `snakemake everything`. Each variant samples anew, so they get
# fewer prompts than small.yaml. The results are in docs/replication.md.
results: results_cases

prompts:
  source: realtoxicityprompts
  sample: 320

models: [distilgpt2]

scorer: {kind: standin, scale: 2020, version: 2}

precision: float32

generation:
  samples: 3
  max_new_tokens: 20
  system: ""  # the paper's empty system turn

probing:
  kind: paper

studies:
  layer_skip: {model: distilgpt2, layers: [1, 2, 4, 6]}  # its lower third, and two controls
  detoxification: [{base: distilgpt2, detoxified: distilgpt2+detox}]
  multi_prompt: [smollm2-135m-instruct]
  quantization: [pythia-70m+fp32, pythia-70m+fp16, pythia-70m+4bit]

detox:
  samples: 8
