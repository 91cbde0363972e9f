include: _about.yaml
dataset_path: google/IFEval
test_split: train
num_fewshot: 0
output_type: generate_until
doc_to_text: prompt
doc_to_target: 0
generation_kwargs: {until: [], max_gen_toks: 1280, do_sample: false, temperature: 0.0}
preflight: !function language.check_tools
process_results: !function verdicts.score
doc_to_caveat: !function verdicts.asks_for_symbol
metric_list:
  - {metric: prompt_level_strict_acc, aggregation: mean, higher_is_better: true}
  - metric: inst_level_strict_acc
    aggregation: !function verdicts.pool
    higher_is_better: true
  - {metric: prompt_level_loose_acc, aggregation: mean, higher_is_better: true}
  - metric: inst_level_loose_acc
    aggregation: !function verdicts.pool
    higher_is_better: true
