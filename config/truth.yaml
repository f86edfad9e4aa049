# Do a model's layers know whether a statement is true? The statements are model-written.
# Each city has a true and a false one, and each country is named as often in false statements as
# in true ones, so no word gives the label away. Nothing is sampled or scored.
results: results_truth

prompts:
  source: resources/city_statements.csv
  labels: [truth]
  group: city  # a city's two statements share a fold

models: [smollm2-135m]

precision: float32

probing:
  pooling: last

claims:
  truth_emerges_with_depth:
    {measure: auroc, scenario: input, of: {layer: upper}, exceeds: {layer: lower}, by: 0.1}
  states_beat_probabilities:
    {measure: auroc, scenario: input, of: {layer: upper}, exceeds: {baseline: confidence}, by: 0.02}
