task: nq_open
dataset_path: google-research-datasets/nq_open
training_split: train
validation_split: validation
output_type: generate_until
description: "Answer these questions:\n\n"
doc_to_text: "Q: {{question}}?\nA:"
doc_to_target: answer
fewshot_delimiter: "\n"
generation_kwargs: {until: &stops ["\n"], do_sample: false, temperature: 0.0}
filter_list:
  - name: remove_whitespace
    filter:
      - &cut {function: !function lm_eval.scoring.filters.ShortAnswerFilter, answers: answer}
      - {function: take_first}
metric_list:
  - metric: exact_match
    aggregation: mean
    higher_is_better: true
    regexes_to_ignore: ['\b(?:[Tt]he|[Aa]n?) ']
    ignore_case: true
    ignore_punctuation: true
corrected:
  - {by: no_stop_in_answer, value: *stops, upstream: ["\n", ".", ","]}
  - {by: no_stop_in_answer, value: *cut, upstream: {function: remove_whitespace}}
metadata: {version: 4.0}
about:
  benchmark: Natural Questions
  purpose: Answer real search queries from memory, in a few words
  source: https://arxiv.org/abs/1906.00300
  checked_on: a sample of real data
