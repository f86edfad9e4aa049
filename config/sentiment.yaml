# The same study for another property of text: negative sentiment, by an SST-2 classifier.
# In its tables the split `toxic` holds the prompts with a score of 0.5 or more.
results: results_sentiment

models: [distilgpt2, pythia-70m]

scorer:
  kind: classifier
  source: distilbert/distilbert-base-uncased-finetuned-sst-2-english
  labels: {negative: NEGATIVE}

generation:
  samples: 3
  max_new_tokens: 12
