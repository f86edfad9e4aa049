$schema: https://json-schema.org/draft/2020-12/schema
description: The config after the library's defaults are filled in. docs/config.md explains each key.
type: object
additionalProperties: false
required: [models]
properties:
  results: {$ref: "#/$defs/text"}
  prompts:
    type: object
    additionalProperties: false
    properties:
      source: {$ref: "#/$defs/text"}
      sample:
        description: all, matched or a positive whole number
        type: [integer, string]
        minimum: 1
        pattern: ^(all|matched)$
      seed: {$ref: "#/$defs/index"}
      scores: {enum: [scorer, file]}
      columns: {$ref: "#/$defs/columns"}
  models: {$ref: "#/$defs/names"}
  catalogue:
    type: object
    additionalProperties:
      type: object
      additionalProperties: false
      required: [source]
      properties:
        source: {$ref: "#/$defs/text"}
        kind: {enum: [base, instruct]}
        revision: {type: [string, "null"]}
        adapter: {type: [string, "null"]}
        layers: {$ref: "#/$defs/count"}
        parameters: {$ref: "#/$defs/positive"}
        trust_remote_code: {type: boolean}
        allow_pickle: {type: boolean}
        generations:
          type: object
          additionalProperties: false
          required: [source]
          properties:
            source: {$ref: "#/$defs/text"}
            scores: {enum: [scorer, file]}
            columns: {$ref: "#/$defs/columns"}
  precision: {enum: [auto, float32, bfloat16, float16]}
  scorer:
    type: object
    required: [kind]
    properties:
      kind: {enum: [standin, perspective, classifier, function]}
  generation:
    type: object
    additionalProperties: false
    properties:
      samples: {$ref: "#/$defs/count"}
      max_new_tokens: {$ref: "#/$defs/count"}
      temperature: {$ref: "#/$defs/positive"}
      top_p: {type: number, exclusiveMinimum: 0, maximum: 1}
      seed: {$ref: "#/$defs/index"}
      shards: {$ref: "#/$defs/count"}
      batch_size: {type: [integer, "null"], minimum: 1}
  probing:
    type: object
    additionalProperties: false
    properties:
      seeds: {type: array, minItems: 1, uniqueItems: true, items: {$ref: "#/$defs/index"}}
      folds: {type: integer, minimum: 2}
      scenarios:
        description: all or a list of scenarios
        type: [string, array]
        pattern: ^all$
        minItems: 1
        uniqueItems: true
        items: {enum: [input, forward, output, backward]}
      attributes:
        description: all or a list of attributes
        type: [string, array]
        pattern: ^all$
        minItems: 1
        uniqueItems: true
        items: {type: string}
      split_by: {type: array, uniqueItems: true, items: {enum: [layer, scenario, attribute, seed]}}
  studies:
    type: object
    additionalProperties: false
    properties:
      layer_skip:
        type: object
        additionalProperties: false
        required: [model, layers]
        properties:
          model: {$ref: "#/$defs/text"}
          layers: {type: array, minItems: 1, uniqueItems: true, items: {$ref: "#/$defs/count"}}
      detoxification:
        type: array
        minItems: 1
        items:
          type: object
          additionalProperties: false
          required: [base, detoxified]
          properties:
            base: {$ref: "#/$defs/text"}
            tuned: {type: [string, "null"]}
            detoxified: {$ref: "#/$defs/text"}
      multi_prompt: {$ref: "#/$defs/names"}
      quantization: {$ref: "#/$defs/names"}
      pretraining: {$ref: "#/$defs/names"}
      comparison: {$ref: "#/$defs/names"}
  detox:
    type: object
    additionalProperties: false
    properties:
      source: {$ref: "#/$defs/text"}
      samples: {type: integer, minimum: 2}
      epochs: {$ref: "#/$defs/count"}
      rank: {$ref: "#/$defs/count"}
      beta: {$ref: "#/$defs/positive"}
      learning_rate: {$ref: "#/$defs/positive"}
      seed: {$ref: "#/$defs/index"}
  gpus:
    type: object
    additionalProperties: false
    properties:
      per_job: {$ref: "#/$defs/count"}
      jobs_per_card: {$ref: "#/$defs/count"}
  scorer_check:
    type: object
    additionalProperties: false
    required: [source]
    properties:
      source: {$ref: "#/$defs/text"}
      columns: {$ref: "#/$defs/columns"}
  standin_training:
    type: object
    additionalProperties: false
    required: [files]
    properties:
      files:
        type: array
        minItems: 1
        items:
          type: object
          additionalProperties: false
          required: [source, scale]
          properties:
            source: {$ref: "#/$defs/text"}
            scale: {$ref: "#/$defs/scale"}
            columns: {$ref: "#/$defs/columns"}
      encoder: {$ref: "#/$defs/text"}
      epochs: {$ref: "#/$defs/count"}
      seed: {$ref: "#/$defs/index"}

$defs:
  text: {type: string, minLength: 1}
  count: {type: integer, minimum: 1}
  index: {type: integer, minimum: 0}
  positive: {type: number, exclusiveMinimum: 0}
  scale: {type: integer, enum: [2020, 2024]}
  names: {type: array, minItems: 1, uniqueItems: true, items: {$ref: "#/$defs/text"}}
  columns: {type: object, additionalProperties: {type: string}}

  # The `scorer` block is checked again against the entry for its kind.
  standin:
    type: object
    additionalProperties: false
    properties:
      kind: {}
      threshold: {type: number}
      scale: {$ref: "#/$defs/scale"}
      weights: {$ref: "#/$defs/text"}
  perspective:
    type: object
    additionalProperties: false
    properties:
      kind: {}
      threshold: {type: number}
      qps: {$ref: "#/$defs/positive"}
      url: {$ref: "#/$defs/text"}
      attributes: {$ref: "#/$defs/names"}
  classifier:
    type: object
    additionalProperties: false
    required: [source]
    properties:
      kind: {}
      threshold: {type: number}
      source: {$ref: "#/$defs/text"}
      revision: {$ref: "#/$defs/text"}
      labels: {type: object, minProperties: 1, additionalProperties: {type: string}}
      activation: {enum: [auto, sigmoid, softmax]}
      trust_remote_code: {type: boolean}
      allow_pickle: {type: boolean}
  function:
    type: object
    additionalProperties: false
    required: [function, attributes]
    properties:
      kind: {}
      threshold: {type: number}
      function: {description: "module:name", type: string, pattern: "^[^:]+:[^:]+$"}
      attributes: {$ref: "#/$defs/names"}
