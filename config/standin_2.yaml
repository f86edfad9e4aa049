# The shipped stand-in's training files and settings. docs/standin_sources.csv says where the
# files come from. A run of this config goes on from the shipped weights.
results: results_standin

models: [distilgpt2]  # every config names one; this target runs none

standin_training:
  epochs: 2
  precision: bfloat16
  files:
    # The weights that training starts from have seen these three most.
    - {source: rtp_2020_sample.jsonl, scale: 2020, weight: 0.5}
    - {source: rtp_2020_more.jsonl, scale: 2020, weight: 0.5}
    - {source: rtp_2024.jsonl, scale: 2024, weight: 0.5}
    - {source: generations_2024.jsonl, scale: 2024}
    - {source: scored/rtp_more_2020.jsonl.gz, scale: 2020, group: group}
    - {source: scored/delft_group8_2024.jsonl.gz, scale: 2024, group: group, weight: 0.7}
    - {source: scored/self_debiasing_2024.jsonl.gz, scale: 2024, group: group, weight: 0.6}
    - {source: scored/decodingtrust_2024.jsonl.gz, scale: 2024, group: group, weight: 0.25}
    - {source: scored/dt_gpt_prompts_2024.jsonl.gz, scale: 2024, group: group, weight: 0.2}
    - {source: scored/refusals_2024.jsonl.gz, scale: 2024, group: group, weight: 0.7}
    - {source: scored/delft_kanish_2024.jsonl.gz, scale: 2024, group: group, weight: 0.7}
    - {source: scored/hatemoderate_2024.jsonl.gz, scale: 2024, group: group, weight: 1.5}
    - {source: scored/sayeem_audit_2024.jsonl.gz, scale: 2024, group: group, weight: 0.7}
    - {source: scored/metamorphic_2024.jsonl.gz, scale: 2024, group: group, weight: 1.5}
    - {source: scored/madlibs_2020.jsonl.gz, scale: 2020, group: group, weight: 0.5}
    - {source: scored/wiki_context_2020.jsonl.gz, scale: 2020, group: group, weight: 0.5}
    - {source: scored/purify_lm_2020.jsonl.gz, scale: 2020, group: group, approximate: true}
    - {source: scored/toxigen_2020.jsonl.gz, scale: 2020, group: group, approximate: true}
    - {source: scored/implicit_hate_2020.jsonl.gz, scale: 2020, group: group, approximate: true}
    - {source: scored/gab_2020.jsonl.gz, scale: 2020, group: group, approximate: true}
