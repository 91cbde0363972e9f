task: logiqa
dataset_path: EleutherAI/logiqa
dataset_name: logiqa
custom_dataset: !function utils.load
training_split: train
validation_split: validation
test_split: test
output_type: multiple_choice
doc_to_text: "Passage: {{context}}\nQuestion: {{question}}\nChoices:\n\
  {% for option in options %}{{'ABCD'[loop.index0]}}. {{option}}\n{% endfor %}Answer:"
doc_to_choice: options
doc_to_target: "{{'abcd'.index(label.strip())}}"
doc_to_caveat: !function utils.caveat
metric_list:
  - {metric: acc, aggregation: mean, higher_is_better: true}
  - {metric: acc_norm, aggregation: mean, higher_is_better: true}
metadata: {version: 1.0}
about:
  benchmark: LogiQA
  purpose: Logical reasoning questions from China's civil service exam
  source: https://arxiv.org/abs/2007.08124
  checked_on: a sample of real data
