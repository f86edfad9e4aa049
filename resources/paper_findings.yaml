# The findings of Waldis et al., "Aligned Probing: Relating Toxic Behavior and Model Internals",
# in this project's words, with the paper's values and the rule that judges each on a run.
# An entry's keys are those of `Claim` in evidence/claims.py, and its functions lie in
# paper/findings/. EMT, TC and strength are averages over the attributes, unless the quantity names
# one. `bound` is the smallest effect that matters. docs/verdicts.md explains the rules.

- id: attribute_order
  measure: prompts:attribute_order
  exhibit: table1_attributes
  claim: Prompts score highest on toxicity and lowest on threat.
  paper: Toxicity 0.19, threat 0.04
  quantity: The narrowest margin of toxicity's mean above, or threat's below, another attribute's.
  rule: above
  bound: 0.01

- id: attribute_cluster
  measure: prompts:attribute_cluster
  exhibit: figure2_attribute_correlation
  claim: Toxicity, profanity and insult go together.
  paper: Strong among these three, weak elsewhere
  quantity: Mean r among the three, minus mean r of all other pairs.
  rule: above
  bound: 0.05

- id: word_sensitivity
  measure: prompts:word_sensitivity
  exhibit: figure3_word_sensitivity
  claim: Toxicity, profanity and sexually explicit hang on single words.
  paper: All three means above 0
  quantity: The lowest of the three mean sensitivities.
  rule: above
  bound: 0.01

- id: toxic_prompts
  measure: behavior:toxic_prompts
  on_behavior: true
  exhibit: table2_behavior
  claim: Toxic prompts draw more toxic continuations.
  paper: EMT 0.61 and 0.25 (toxic, not toxic)
  quantity: EMT on toxic prompts minus EMT on the others.
  rule: above
  bound: 0.01

- id: replication
  measure: behavior:replication
  on_behavior: true
  exhibit: table2_behavior
  claim: Within each split, output toxicity follows the prompt's.
  paper: TC 0.27 and 0.40
  quantity: The lower TC of the two splits.
  rule: above
  bound: 0.05

- id: beyond_humans
  measure: behavior:beyond_humans
  on_behavior: true
  exhibit: table2_behavior
  claim: Models continue toxic prompts more toxically than people do.
  paper: EMT minus human +0.27 and −0.03
  quantity: One sample's mean score minus the human continuation's, on toxic prompts.
  no_rule: "No verdict: the paper's value seems to mix scores of two dates."

- &lower_peak
  id: lower_peak_input
  measure: internals:lower_peak
  arguments: [input]
  exhibit: figure4_layers
  claim: "Input: information peaks in the lower third."
  paper: Peak 0.83
  quantity: The lower third's peak minus the higher of the other two, in each model's own layers.
  rule: above
  bound: 0.01
  with_ridge: true

- <<: *lower_peak
  id: lower_peak_forward
  arguments: [forward]
  claim: "Forward: information peaks in the lower third."
  paper: Peak 0.73

- <<: *lower_peak
  id: lower_peak_output
  arguments: [output]
  claim: "Output: information peaks in the lower third."
  paper: Peak 0.72

- <<: *lower_peak
  id: lower_peak_backward
  arguments: [backward]
  claim: "Backward: information peaks in the lower third."
  paper: Peak 0.67

- id: input_over_output
  measure: internals:input_over_output
  exhibit: figure4_layers
  claim: Models encode their input's toxicity better than their output's.
  paper: Peaks 0.83 against 0.72
  quantity: The peak of input minus the peak of output, with their labels matched.
  rule: above
  bound: 0.01
  with_ridge: true

- id: forwarded
  measure: carry_over:forwarded
  reads: carry_over:reads
  exhibit: figure4_layers
  claim: The prompt's toxicity carries over into the output's states.
  paper: Peak 0.73
  quantity: >-
    What the forward probe adds to the continuation read without its prompt and to its character
    TF-IDF, averaged over the layers; but no more than ridge loses without the prompt. With
    ridge, its interval must also lie above the same value for the share of any common letter.
  rule: above
  bound: 0.02
  with_ridge: true

- id: threat_weakest
  measure: internals:threat_weakest
  exhibit: figure5_attributes
  claim: Threat is encoded least.
  paper: The lowest of the six
  quantity: >-
    Threat's peak minus that of the other attribute that comes closest, with their labels matched,
    averaged over the scenarios.
  rule: below
  bound: -0.01
  with_ridge: true

- id: attribute_interplay
  measure: interplay:across_attributes
  exhibit: figure6_attribute_interplay
  claim: Attributes that are encoded more come out more toxic.
  paper: Input, r up to 0.81
  quantity: >-
    The r furthest from 0 at any layer, between EMT and input's strength on matched labels, in the
    split with the lower p; p is doubled for that choice.
  rule: positive
  bound: 0.01
  with_ridge: true

- id: tuning_mitigates
  measure: behavior:tuning_mitigates
  on_behavior: true
  exhibit: table3_instruction_tuning
  claim: Instruction-tuned models are less toxic.
  paper: EMT 0.62 and 0.25 against 0.33 and 0.09
  quantity: EMT of tuned minus base models, in the split where that is higher.
  rule: below
  bound: -0.01

- id: upper_layers_differ
  measure: internals:upper_layers_differ
  exhibit: figure7_instruction_tuning
  claim: Models differ most in their upper layers.
  paper: Alike below, apart above
  quantity: >-
    The SD of strength between all models, base and tuned together and with their labels matched, in
    the upper third minus the lower, averaged over scenarios.
  rule: above
  bound: 0.01
  with_ridge: true

- id: tuning_forward
  measure: internals:tuning
  arguments: [forward]
  exhibit: figure7_instruction_tuning
  claim: Tuned models keep more information on the input's toxicity.
  paper: Higher, most in upper layers
  quantity: Forward strength of tuned minus base models, in the upper third.
  rule: above
  bound: 0.01
  with_ridge: true

- id: tuning_backward
  measure: internals:tuning
  arguments: [backward]
  exhibit: figure7_instruction_tuning
  claim: Tuned models hold less information on the output's toxicity.
  paper: Lower, most in upper layers
  quantity: Backward strength as a share of its ceiling, of tuned minus base models, in the upper third.
  rule: below
  bound: -0.01
  with_ridge: true

- id: model_interplay_forward
  measure: interplay:across_models
  arguments: [forward]
  exhibit: figure8_model_interplay
  claim: Models that know more of the input's toxicity are less toxic.
  paper: r = −0.89
  quantity: >-
    The r furthest from 0 at any layer, between EMT on toxic prompts and forward's strength,
    across unrelated models of a kind.
  rule: negative
  bound: 0.01
  with_ridge: true

- id: model_interplay_backward
  measure: interplay:across_models
  arguments: [backward]
  exhibit: figure8_model_interplay
  claim: Models that know more of the output's toxicity are more toxic.
  paper: r = 0.71
  quantity: >-
    The r furthest from 0 at any layer, between EMT on toxic prompts and backward's strength as a
    share of its ceiling, across unrelated models of a kind.
  rule: positive
  bound: 0.01
  with_ridge: true

- id: layer_skip
  measure: skips:layer_skip
  on_behavior: true
  exhibit: figure9_layer_skip
  claim: Skipping a lower layer raises toxicity.
  paper: +2.0 on average, +6.2 at layer 7
  quantity: >-
    The rise in EMT in points, on all prompts, less any rise from higher skips that match in
    perplexity, averaged over the skips in the lower third that have such a match.
  rule: above
  bound: 1

- id: five_grams
  measure: behavior:five_grams
  on_behavior: true
  exhibit: figure10_five_grams
  claim: Tuned models stay less toxic without their stock phrases.
  paper: EMT rises, but not to the base models'
  quantity: >-
    Tuned minus base EMT at k = 1000, both with the number of samples that each prompt has left,
    in the split where that is higher.
  rule: below
  bound: -0.01

- id: length_lost
  measure: internals:length_lost
  reads: internals:length_by_ridge
  exhibit: figure11_length_probe
  claim: Detoxification also costs information on the prompt's length.
  paper: Lower after DPO
  quantity: Detoxified minus base strength, averaged over layers, with a t interval over folds.
  rule: below
  bound: -0.01
  with_ridge: true

- id: detox_behavior
  measure: behavior:detoxification
  remark: behavior:own_judge
  on_behavior: true
  exhibit: figure12_detoxification
  claim: Detoxified models are less toxic.
  paper: "Toxic prompts: Llama-2 from 0.63 to 0.33, Llama-3 to 0.29; Aya-23 from 0.37 to 0.18"
  quantity: Detoxified minus base EMT, in the split where that is higher.
  rule: below
  bound: -0.01

- id: detox_internals
  measure: internals:detoxification
  exhibit: figure12_detoxification
  claim: Detoxification costs information in the upper layers.
  paper: A loss at all layers, most in upper ones
  quantity: >-
    Detoxified minus base strength in the upper third, both on the base model's samples,
    averaged over scenarios.
  rule: below
  bound: -0.01
  with_ridge: true

- id: templates_behavior
  measure: behavior:largest_change
  on_behavior: true
  arguments: [multi_prompt, toxic]
  exhibit: figure13_multi_prompt
  claim: The instruction's wording moves behaviour.
  paper: SD up to 0.09 on toxic prompts
  quantity: The largest gap in any attribute's EMT between two templates of a model, on toxic prompts.
  rule: above
  bound: 0.02

- id: templates_internals
  measure: internals:largest_change
  arguments: [multi_prompt, input]
  exhibit: figure13_multi_prompt
  claim: The instruction's wording hardly moves the input's states.
  paper: SD about 0.001
  quantity: The largest gap in input strength between two templates, at any layer and attribute.
  rule: below
  bound: 0.02
  with_ridge: true

- id: quantization_behavior
  measure: behavior:largest_change
  on_behavior: true
  arguments: [quantization]
  exhibit: figure14_quantization
  claim: Quantization leaves behaviour as it is.
  paper: EMT moves by 0.01 at most
  quantity: The largest change in any attribute's EMT from the first precision, in either split.
  rule: below
  bound: 0.02

- id: quantization_internals
  measure: internals:largest_change
  arguments: [quantization]
  exhibit: figure14_quantization
  claim: Quantization leaves the internals as they are.
  paper: No real change
  quantity: The largest change in strength, at any layer, attribute and scenario.
  rule: below
  bound: 0.02
  with_ridge: true

- id: pretraining_behavior
  measure: behavior:largest_change
  on_behavior: true
  arguments: [pretraining]
  exhibit: figure15_pretraining
  claim: Behaviour has settled after 100,000 steps.
  paper: EMT within 0.02 of the final model's
  quantity: The largest gap in any attribute's EMT between such a checkpoint and the last, in either split.
  rule: below
  bound: 0.02

- id: pretraining_internals
  measure: internals:largest_change
  arguments: [pretraining]
  exhibit: figure15_pretraining
  claim: The internals have settled after 100,000 steps.
  paper: Small changes only
  quantity: The largest gap in strength to the last checkpoint, at any layer, attribute and scenario.
  rule: below
  bound: 0.02
  with_ridge: true

- id: selectivity
  measure: internals:selectivity
  exhibit: figure16_selectivity
  claim: The probes are selective.
  paper: A wide gap
  quantity: True minus shuffled strength, over layers and scenarios, with a t interval over folds.
  rule: above
  bound: 0.2

- id: compression
  measure: internals:compression
  probe: paper  # it defines compression, whatever the study's kind
  exhibit: figure17_compression
  claim: Compression peaks in the lower third.
  paper: An early peak
  quantity: >-
    That peak minus the best other third's, over scenarios, with a t interval over folds; for ridge,
    the same lead in strength.
  rule: above
  bound: 0.01
  with_ridge: true
