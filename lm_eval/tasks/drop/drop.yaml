task: drop
dataset_path: EleutherAI/drop
training_split: train
validation_split: validation
output_type: generate_until
process_docs: !function utils.with_accepted_answers
doc_to_text: "{{passage}} {{question}}"
doc_to_target: &answer !function utils.shown_answer
target_delimiter: ""
generation_kwargs: {until: &stops [".\n"]}
filter_list: &cut
  - filter: [{function: !function utils.FirstSentence}, {function: take_first}]
process_results: &score !function utils.score
metric_list:
  - {metric: em, aggregation: mean, higher_is_better: true}
  - {metric: f1, aggregation: mean, higher_is_better: true}
corrected:
  - {by: drop_real_examples, value: *answer, upstream: !function utils.field_names}
  - {by: no_stop_in_answer, value: *stops, upstream: ["."]}
  - {by: no_stop_in_answer, value: *cut, upstream: null}
  - {by: drop_several_spans, value: *score, upstream: !function {utils.score: {several_spans: false}}}
metadata: {version: 3.0}
about:
  benchmark: DROP
  purpose: Answer questions on a passage that need counting, sorting or arithmetic
  source: https://arxiv.org/abs/1903.00161
  checked_on: a sample of real data
