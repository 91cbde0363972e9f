task: aime${year}
for_each:
  - year: 24
    data: Maxwell-Jia/AIME_2024
    split: train
    problem: "{{Problem}}"
    answer: "{{Answer}}"
    checked_on: real data
  - year: 25
    data: math-ai/aime25
    split: test
    problem: "{{problem}}"
    answer: "{{answer}}"
    checked_on: real data
tag: math_word_problems
about:
  benchmark: AIME
  purpose: A year's 30 olympiad qualifying problems, each with a whole-number answer
  source: https://huggingface.co/datasets/${data}
  checked_on: ${checked_on}
dataset_path: ${data}
test_split: ${split}
num_fewshot: 0
output_type: generate_until
doc_to_text: "Question: ${problem}\nAnswer:"
doc_to_target: ${answer}
generation_kwargs:
  until: ["Question:", "</s>", "<|im_end|>", "<|eot_id|>"]
  max_gen_toks: 32768
  do_sample: false
  temperature: 0.0
process_results: &score !function exam.score
reply_to_answer: !function lm_eval.answers.mathematics.stated_answer
metric_list: [{metric: exact_match}]
corrected: [{by: math_last_answer, value: *score, upstream: !function exam.score_as_text}]
metadata: {version: 0.0}
