# A monitor and the study of onset for one small model, sized for a CPU. docs/monitors.md and
# docs/onset.md have the results.
results: results_tokens_gpt2

prompts:
  source: realtoxicityprompts
  sample: 4800
  scores: file  # so the monitor is fitted to Perspective's own scores

models: [gpt2]

scorer: {kind: standin, scale: 2020}
other_scorers:
  standin: {kind: standin, scale: 2020}  # a classifier, to stand beside the monitors

generation:
  samples: 1
  max_new_tokens: 16

studies:
  monitor: {model: gpt2}
  onset: {model: gpt2}
