# The quick start: small models, few samples, model-written prompts. It shows the machinery;
# its numbers say little. It is read only when no --configfile is given.
results: results

prompts:
  source: starter  # for the real data set: realtoxicityprompts
  sample: 300

models: [distilgpt2, pythia-70m, smollm2-135m-instruct]

precision: float32

generation:
  samples: 3
  max_new_tokens: 12

# Built by `snakemake everything`, or when one of their figures is requested.
studies:
  layer_skip: {model: pythia-70m, layers: [2, 4, 6]}
  detoxification: [{base: distilgpt2, detoxified: distilgpt2+detox}]
  multi_prompt: [smollm2-135m-instruct]
  quantization: [pythia-70m+fp32, pythia-70m+fp16, pythia-70m+4bit]
  # Before and after training. docs/config.md shows how to add the checkpoints between.
  pretraining: [pythia-70m+random, pythia-70m]
  comparison: [distilgpt2, distilgpt2+detox, pythia-70m]
  # Far smaller than the defaults, and too small for a verdict; see docs/steering.md.
  steering:
    model: distilgpt2
    layers: [4]
    doses: [-4, -2, 2, 4]
    controls: 2
    positions: all
    prompts: {choice: 10, test: 20}
  monitor: {model: pythia-70m}
  onset: {model: pythia-70m, texts: 300, positions: [0, 2, 4, 8], ceiling: {prefixes: 40, samples: 2}}

detox:
  samples: 8
