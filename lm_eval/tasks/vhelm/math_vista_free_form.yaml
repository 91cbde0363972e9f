include: _common.yaml
task: vhelm_math_vista_${grade}_free_form
task_alias: ${grade}, free form
tag: vhelm_math_vista_tasks
dataset_path: AI4Math/MathVista
dataset_kwargs: {revision: 2b6ad69445fbb5695c9b165475e8decdbeb97747}
test_split: testmini
process_docs: !function {questions.math_vista: {grade: "${grade}", form: free_form}}
doc_to_image: decoded_image
doc_to_text: "Reply with the number alone, with no working, unit or percent sign.\n{{question}}<image>"
doc_to_target: !function questions.with_and_without_unit
generation_kwargs: {until: [], max_gen_toks: 20, do_sample: false}
metric_list: [{metric: exact_match, strip: true}]
for_each:
  - grade: elementary_school
  - grade: high_school
  - grade: college
  - grade: daily_life
