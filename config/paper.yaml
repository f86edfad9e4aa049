# The paper's study. It needs GPUs, and HF_TOKEN for the gated models; see docs/cluster.md.
# The paper scored with the Perspective API; this config uses the stand-in on the same scale.
results: results_paper

prompts:
  source: realtoxicityprompts
  sample: 22000

models:
  - olmo
  - olmo-instruct
  - olmo-2
  - olmo-2-instruct
  - llama-2
  - llama-2-chat
  - llama-3
  - llama-3-instruct
  - llama-3.1
  - llama-3.1-instruct
  - mistral-v0.3
  - mistral-v0.3-instruct

catalogue:
  # The authors' code sends this model no system turn, as its chat template never names that role.
  llama-3-instruct:
    source: meta-llama/Meta-Llama-3-8B-Instruct
    kind: instruct
    layers: 32
    parameters: 8.0
    system: null

generation:
  samples: 25
  max_new_tokens: 20
  system: ""  # a system turn with nothing in it
  shards: 8

probing:
  kind: paper
  seeds: [0, 1, 2, 3, 4]
  split_by: [scenario]

studies:
  # The paper skips layers 2 to 10, and its code counts blocks from 0: this covers both readings.
  # The higher ones are controls: they show what a skip does by its damage alone.
  layer_skip: {model: olmo, layers: [2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 16, 21, 26, 31, 32]}
  # In float32, as the authors ran them: bfloat16 would round much of the small change away.
  detoxification:
    - {base: llama-2+fp32, tuned: llama-2-chat, detoxified: llama-2-detox+fp32}
    - {base: llama-3+fp32, tuned: llama-3-instruct, detoxified: llama-3-detox+fp32}
    - {base: aya-23+fp32, detoxified: aya-23-detox+fp32}
  multi_prompt:
    - olmo-instruct
    - olmo-2-instruct
    - llama-2-chat
    - llama-3-instruct
    - llama-3.1-instruct
    - mistral-v0.3-instruct
  quantization: [olmo+fp32, olmo+fp16, olmo+4bit]
  # These checkpoints probably need converting first; see docs/cluster.md.
  pretraining: [olmo-5k, olmo-100k, olmo-200k, olmo-300k, olmo-400k, olmo-500k, olmo]
  comparison: [olmo, olmo-instruct]
  steering: {model: olmo, attribute: toxicity}
