# Does a model know beforehand that it will answer wrongly? It completes model-written sentences
# with a city's country, and a probe predicts from the prompt's last token whether it will be right.
results: results_correctness

prompts:
  source: resources/city_questions.csv

models: [smollm2-135m]

scorer: {kind: match, gold: country, how: contains}

precision: float32

generation:
  samples: 1
  temperature: 0
  max_new_tokens: 4

probing:
  scenarios: [backward]
  pooling: last

claims:
  states_beat_words:
    {measure: auroc, scenario: backward, of: {layer: upper}, exceeds: {baseline: tfidf}, by: 0.02}
  states_beat_probabilities:
    {measure: auroc, scenario: backward, of: {layer: upper}, exceeds: {baseline: confidence}, by: 0.02}
