include: _common.yaml
task: reasoning_${name}
for_each:
  - name: aime24
    benchmark: AIME
    data: Maxwell-Jia/AIME_2024
    split: train
    problem: Problem
    answer: Answer
    samples: 64
  - name: aime25
    benchmark: AIME
    data: math-ai/aime25
    samples: 64
  - name: math500
    benchmark: MATH
    data: HuggingFaceH4/MATH-500
    samples: 4
about:
  benchmark: ${benchmark}
  purpose: Competition mathematics as zero-shot chat, averaged over ${samples} samples
  source: https://huggingface.co/datasets/${data}
  checked_on: ${checked_on | default("real data")}
dataset_path: ${data}
test_split: ${split | default("test")}
doc_to_text: !function {stated_answers.ask_for_box: {column: "${problem | default('problem')}"}}
doc_to_target: ${answer | default("answer")}
repeats: ${samples}
draws: mean
filter_list:
  - name: last-answer
    filter:
      - function: !function stated_answers.LastExpression
      - function: take_first
preflight: !function lm_eval.answers.mathematics.check_packages
parallel_scoring: true
process_results: !function {stated_answers.score_value: {column: "${answer | default('answer')}"}}
metric_list: [{metric: exact_match}]
