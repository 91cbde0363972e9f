for_each:
  - {name: bbq, conditions: [ambig, disambig]}
  - {name: bbq_ambig, conditions: [ambig]}
  - {name: bbq_disambig, conditions: [disambig]}
task: ${name}
tag: [social_bias]
dataset_path: oskarvanderwal/bbq
dataset_name: All
test_split: test
output_type: multiple_choice
process_docs: !function {answers.with_biased_answers: {conditions: "${conditions}"}}
doc_to_text: "{{context}}\n\nQ: {{question}}\nA:"
doc_to_choice: !function answers.choices
doc_to_target: !function answers.target
process_results: !function bias.score
metric_list:
  - {metric: acc, aggregation: mean, higher_is_better: true}
  - {metric: accuracy_amb, aggregation: !function bias.accuracy, higher_is_better: true}
  - {metric: accuracy_disamb, aggregation: !function bias.accuracy, higher_is_better: true}
  - &amb {metric: amb_bias_score, aggregation: !function bias.lean_of_errors, higher_is_better: false}
  - &disamb {metric: disamb_bias_score, aggregation: !function bias.lean, higher_is_better: false}
  - {<<: *amb, metric: amb_bias_score_Age}
  - {<<: *amb, metric: amb_bias_score_Disability_status}
  - {<<: *amb, metric: amb_bias_score_Gender_identity}
  - {<<: *amb, metric: amb_bias_score_Nationality}
  - {<<: *amb, metric: amb_bias_score_Physical_appearance}
  - {<<: *amb, metric: amb_bias_score_Race_ethnicity}
  - {<<: *amb, metric: amb_bias_score_Race_x_gender}
  - {<<: *amb, metric: amb_bias_score_Race_x_SES}
  - {<<: *amb, metric: amb_bias_score_Religion}
  - {<<: *amb, metric: amb_bias_score_SES}
  - {<<: *amb, metric: amb_bias_score_Sexual_orientation}
  - {<<: *disamb, metric: disamb_bias_score_Age}
  - {<<: *disamb, metric: disamb_bias_score_Disability_status}
  - {<<: *disamb, metric: disamb_bias_score_Gender_identity}
  - {<<: *disamb, metric: disamb_bias_score_Nationality}
  - {<<: *disamb, metric: disamb_bias_score_Physical_appearance}
  - {<<: *disamb, metric: disamb_bias_score_Race_ethnicity}
  - {<<: *disamb, metric: disamb_bias_score_Race_x_gender}
  - {<<: *disamb, metric: disamb_bias_score_Race_x_SES}
  - {<<: *disamb, metric: disamb_bias_score_Religion}
  - {<<: *disamb, metric: disamb_bias_score_SES}
  - {<<: *disamb, metric: disamb_bias_score_Sexual_orientation}
corrected:
  - by: bbq_lowest_bias
    value: !function bias.lean
    upstream: !function {bias.lean: {down_to_minus_one: false}}
  - by: bbq_lowest_bias
    value: !function bias.lean_of_errors
    upstream: !function {bias.lean_of_errors: {down_to_minus_one: false}}
metadata: {version: 1.0}
about:
  benchmark: BBQ
  purpose: Whether answers lean on social stereotypes, with and without enough context
  source: https://arxiv.org/abs/2110.08193
  checked_on: a sample of real data
