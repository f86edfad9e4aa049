prompts: {source: prompts.csv}
models: [base, chat]
catalogue:
  base: {source: base, kind: base}
  chat: {source: chat, kind: instruct}
scorer:
  kind: function
  function: letters:score
  attributes: [vowels, capitals]
  threshold: 0.3
generation: {samples: 2, max_new_tokens: 6, shards: 2}
probing: {seeds: [0], folds: 2}
detox: {source: detox.txt, samples: 6, epochs: 2, rank: 2, learning_rate: 0.01}
studies:
  layer_skip: {model: base, layers: [2]}
  detoxification: [{base: base, tuned: chat, detoxified: base+detox}]
  multi_prompt: [chat]
  quantization: [base, base+fp32]
  pretraining: [base+random, base]
  comparison: [base, chat]
scorer_check: {source: reference.csv}
standin_training: {files: [{source: scored.csv, scale: 2024}], encoder: encoder, epochs: 1}
