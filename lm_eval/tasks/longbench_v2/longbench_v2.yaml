task: longbench_v2
about:
  benchmark: LongBench v2
  purpose: 503 questions with four options, on texts of 8,000 to two million words
  source: https://arxiv.org/abs/2412.15204
  checked_on: a sample of real data
dataset_path: THUDM/LongBench-v2
dataset_kwargs: {revision: 2b48e494f2c7a2f0af81aae178e05c7e1dde0fe9}
test_split: train
num_fewshot: 0
requires_chat: true
cut_middle: true
doc_to_text: |-
  Please read the following text and answer the question below.

  <text>
  {{context.strip()}}
  </text>

  What is the correct answer to this question: {{question.strip()}}
  Choices:
  (A) {{choice_A.strip()}}
  (B) {{choice_B.strip()}}
  (C) {{choice_C.strip()}}
  (D) {{choice_D.strip()}}

  Format your response as follows: "The correct answer is (insert answer here)".
doc_to_target: answer
# The authors' 128 tokens end a model that reasons before it answers.
generation_kwargs: {until: [], max_gen_toks: 8192, do_sample: true, temperature: 0.1}
draws: mean
filter_list:
  - name: last-answer
    filter:
      - function: !function letters.LastLetter
      - function: take_first
process_results: !function letters.score
metric_list:
  - {metric: exact_match}
  - {metric: exact_match_easy, aggregation: mean, higher_is_better: true}
  - {metric: exact_match_hard, aggregation: mean, higher_is_better: true}
  - {metric: exact_match_short, aggregation: mean, higher_is_better: true}
  - {metric: exact_match_medium, aggregation: mean, higher_is_better: true}
  - {metric: exact_match_long, aggregation: mean, higher_is_better: true}
metadata: {version: 1}
