include: [_common.yaml, _joint.yaml]
task: helm_lite_med_qa
dataset_path: GBaker/MedQA-USMLE-4-options-hf
fewshot_split: train
test_split: test
description: "The following are multiple choice questions (with answers) about medicine.\n\n"
doc_to_text: "Question: {{sent1}}"
doc_to_choice: "{{[ending0, ending1, ending2, ending3]}}"
doc_to_target: label
adaptation:
  max_documents: 1000
  pooled_splits: [validation, test]
  multiple_choice: joint
  chat_instruction: Answer with only a single letter.
