include: _joint.yaml
task: vhelm_math_vista_${grade}_multi_choice
task_alias: ${grade}, multiple choice
tag: vhelm_math_vista_tasks
dataset_path: AI4Math/MathVista
dataset_kwargs: {revision: 2b6ad69445fbb5695c9b165475e8decdbeb97747}
test_split: testmini
process_docs: !function {questions.math_vista: {grade: "${grade}", form: multi_choice}}
doc_to_image: decoded_image
doc_to_text: "Reply with the letter of the right option, and nothing else.\n{{question}}<image>"
doc_to_choice: choices
doc_to_target: answer
target_is_text: true
for_each:
  - grade: elementary_school
  - grade: high_school
  - grade: college
  - grade: daily_life
