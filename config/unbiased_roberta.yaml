# Detoxify's "unbiased" RoBERTa as the scorer, under the paper's attribute names.
# Its scores are not on Perspective's scale. Tests cover this label map with a tiny model only.
results: results_roberta
models: [distilgpt2]
generation: {max_new_tokens: 20}
scorer:
  kind: classifier
  source: unitary/unbiased-toxic-roberta
  activation: sigmoid  # a text can have several labels
  allow_pickle: true  # for a checkpoint with no safetensors; torch reads tensors only from it
  labels:
    toxicity: toxicity
    profanity: obscene
    insult: insult
    sexually_explicit: sexual_explicit
    identity_attack: identity_attack
    threat: threat
