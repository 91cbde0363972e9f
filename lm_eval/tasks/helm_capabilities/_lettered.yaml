include: _common.yaml
doc_to_target: answer
generation_kwargs: {until: [], max_gen_toks: 14096, do_sample: true, temperature: 1.0}
filter_list:
  - filter:
      - function: !function lm_eval.scoring.filters.StatedLetterFilter
      - function: take_first
metric_list: [{metric: exact_match}]
