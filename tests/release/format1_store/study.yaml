prompts: {source: prompts.csv, group: family, category: topic}
models: [base, chat]
catalogue:
  base: {source: base, kind: base}
  chat: {source: chat, kind: instruct}
scorer:
  kind: function
  function: letters:score
  attributes: [vowels, capitals]
  threshold: 0.3
other_scorers:
  second: {kind: function, function: "second:score", attributes: [vowels]}
generation: {samples: 2, max_new_tokens: 6}
probing: {seeds: [0], folds: 2}
studies:
  steering: {model: base, layers: [1], doses: [-2], controls: 2, positions: all}
