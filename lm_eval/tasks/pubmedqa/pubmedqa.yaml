task: pubmedqa
dataset_path: bigbio/pubmed_qa
dataset_name: pubmed_qa_labeled_fold0_source
custom_dataset: !function utils.load
training_split: train
validation_split: validation
test_split: test
output_type: multiple_choice
doc_to_text: "Abstract: {{CONTEXTS | join('\n')}}\nQuestion: {{QUESTION}}\nAnswer:"
doc_to_choice: ["yes", "no", maybe]
doc_to_target: final_decision
metric_list:
  - {metric: acc, aggregation: mean, higher_is_better: true}
metadata: {version: 1.0}
about:
  benchmark: PubMedQA
  purpose: Answer a research question with yes, no or maybe, from a paper's abstract
  source: https://arxiv.org/abs/1909.06146
  checked_on: real data
