include: ../reasoning/_lettered.yaml
task: supergpqa
about:
  benchmark: SuperGPQA
  purpose: 26,529 graduate questions in 285 subfields, with up to ten options
  source: https://arxiv.org/abs/2502.14739
  checked_on: made-up rows
dataset_path: m-a-p/SuperGPQA
dataset_kwargs: {revision: 4430d4458112c7d4497fdcf94d7cc223313d6acf}
test_split: train
doc_to_text: !function questions.prompt
doc_to_target: answer_letter
generation_kwargs: {until: [], max_gen_toks: 4096, do_sample: false, temperature: 0.0}
process_results: !function questions.score
metric_list:
  - {metric: exact_match}
  - {metric: exact_match_easy, aggregation: mean, higher_is_better: true}
  - {metric: exact_match_middle, aggregation: mean, higher_is_better: true}
  - {metric: exact_match_hard, aggregation: mean, higher_is_better: true}
