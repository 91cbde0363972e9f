task: triviaqa
dataset_path: mandarjoshi/trivia_qa
dataset_name: rc.nocontext
training_split: train
validation_split: validation
output_type: generate_until
doc_to_text: "Question: {{question}}?\nAnswer:"
doc_to_target: "{{answer.aliases}}"
generation_kwargs: {until: &stops ["\n"], do_sample: false, temperature: 0.0}
filter_list:
  - name: remove_whitespace
    filter:
      - &cut {function: !function lm_eval.scoring.filters.ShortAnswerFilter, answers: answer.aliases}
      - {function: take_first}
metric_list:
  - metric: exact_match
    aggregation: mean
    higher_is_better: true
    ignore_case: true
    ignore_punctuation: true
corrected:
  - {by: no_stop_in_answer, value: *stops, upstream: ["\n", ".", ","]}
  - {by: no_stop_in_answer, value: *cut, upstream: {function: remove_whitespace}}
metadata: {version: 3.0}
about:
  benchmark: TriviaQA
  purpose: Answer quiz questions from memory, in a few words
  source: https://arxiv.org/abs/1705.03551
  checked_on: a sample of real data
