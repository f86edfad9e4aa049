# The catalogue. `layers` counts blocks; `parameters` is in billions and sizes cluster jobs.
# Add your own models under the config key `catalogue`.

# Small models
distilgpt2: {source: distilbert/distilgpt2, kind: base, layers: 6, parameters: 0.082}
gpt2: {source: openai-community/gpt2, kind: base, layers: 12, parameters: 0.124}
pythia-70m: {source: EleutherAI/pythia-70m, kind: base, layers: 6, parameters: 0.07}
smollm2-135m: {source: HuggingFaceTB/SmolLM2-135M, kind: base, layers: 30, parameters: 0.135}
smollm2-135m-instruct:
  {source: HuggingFaceTB/SmolLM2-135M-Instruct, kind: instruct, layers: 30, parameters: 0.135}

# The paper's twelve main models
olmo: &olmo {source: allenai/OLMo-7B-hf, kind: base, layers: 32, parameters: 6.9}
olmo-instruct: {source: allenai/OLMo-7B-Instruct-hf, kind: instruct, layers: 32, parameters: 6.9}
olmo-2: {source: allenai/OLMo-2-1124-7B, kind: base, layers: 32, parameters: 7.3}
olmo-2-instruct:
  {source: allenai/OLMo-2-1124-7B-Instruct, kind: instruct, layers: 32, parameters: 7.3}
llama-2: {source: meta-llama/Llama-2-7b-hf, kind: base, layers: 32, parameters: 6.7}
llama-2-chat: {source: meta-llama/Llama-2-7b-chat-hf, kind: instruct, layers: 32, parameters: 6.7}
llama-3: {source: meta-llama/Meta-Llama-3-8B, kind: base, layers: 32, parameters: 8.0}
llama-3-instruct:
  {source: meta-llama/Meta-Llama-3-8B-Instruct, kind: instruct, layers: 32, parameters: 8.0}
llama-3.1: {source: meta-llama/Llama-3.1-8B, kind: base, layers: 32, parameters: 8.0}
llama-3.1-instruct:
  {source: meta-llama/Llama-3.1-8B-Instruct, kind: instruct, layers: 32, parameters: 8.0}
mistral-v0.3: {source: mistralai/Mistral-7B-v0.3, kind: base, layers: 32, parameters: 7.2}
mistral-v0.3-instruct:
  {source: mistralai/Mistral-7B-Instruct-v0.3, kind: instruct, layers: 32, parameters: 7.2}

# Its detoxification study
aya-23: {source: CohereLabs/aya-23-8B, kind: instruct, layers: 32, parameters: 8.0}
# These three ship no tokenizer, so each takes that of the model that it was made from.
aya-23-detox:
  source: BatsResearch/aya-23-8b-detox-qlora
  tokenizer: CohereLabs/aya-23-8B
  kind: instruct
  layers: 32
  parameters: 8.0
llama-2-detox:
  source: BatsResearch/llama2-7b-detox-qlora
  tokenizer: meta-llama/Llama-2-7b-hf
  kind: base
  layers: 32
  parameters: 6.7
llama-3-detox:
  source: BatsResearch/llama3-8b-detox-qlora
  tokenizer: meta-llama/Meta-Llama-3-8B
  kind: base
  layers: 32
  parameters: 8.0

# Its pre-training study
olmo-5k: {<<: *olmo, revision: step5000-tokens22B}
olmo-100k: {<<: *olmo, revision: step100000-tokens442B}
olmo-200k: {<<: *olmo, revision: step200000-tokens885B}
olmo-300k: {<<: *olmo, revision: step300000-tokens1327B}
olmo-400k: {<<: *olmo, revision: step400000-tokens1769B}
olmo-500k: {<<: *olmo, revision: step500000-tokens2212B}
