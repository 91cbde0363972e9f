task: ${name}
for_each:
  - name: hle
    data: cais/hle
    revision: 5a81a4c7271a2a2a312b9a690f0c2fde837e4c29
    text_only: false
    purpose: 2,500 expert questions, some with an image; a judge grades answer and confidence
  - name: hle_text
    data: cais/hle
    revision: 5a81a4c7271a2a2a312b9a690f0c2fde837e4c29
    text_only: true
    purpose: Its questions that have no image
  - name: hle_rolling
    data: cais/hle-rolling
    revision: main
    text_only: false
    purpose: The edition that its authors keep revising
  - name: hle_diamond
    data: cais/hle-diamond
    revision: 04eeb7efa7e3e4f83a00cbd5ce436a38fd5dda23
    text_only: false
    purpose: A separate set of 1,000 questions, half reasoning and half knowledge
about:
  benchmark: Humanity's Last Exam
  purpose: ${purpose}
  source: https://huggingface.co/datasets/${data}
  checked_on: made-up rows
custom_dataset: !function exam.load
dataset_kwargs:
  hle_data: ${data}
  hle_default_revision: ${revision}
  hle_text_only: ${text_only}
test_split: test
withhold_text: true
num_fewshot: 0
output_type: generate_until
requires_chat: true
description: |-
  Reply with these three fields, in this order:
  Explanation: how you reached your answer
  Answer: your final answer
  Confidence: how sure you are of that answer, from 0% to 100%
doc_to_text: !function exam.question
doc_to_image: image
doc_to_target: answer
target_is_text: true
generation_kwargs:
  until: []
  max_gen_toks: auto
  do_sample: false
  temperature: 0.0
reply_to_answer: !function exam.stated_answer
metric_list:
  - metric: acc
    rubric:
      criteria: >-
        Find the response's final answer, and compare it with the reference. Take the reference
        to be right: do not solve the problem, and do not argue for another answer. Say yes if
        the two match, or if both are numbers and differ by only a small margin. Say no if they
        differ in any way that matters, if the final answer is ambiguous, or if there is none.
      reference: required
      empty_score: 0
      max_gen_toks: 4096
      extras:
        confidence:
          ask: the confidence in percent that the response itself states, or 100 if it states none
          scale: 0-100
      summarise: !function figures.summarise
metadata: {version: 2.0}
