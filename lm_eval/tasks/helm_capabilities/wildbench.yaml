include: [_common.yaml, _made_up.yaml]
task: helm_capabilities_wildbench
task_alias: WildBench
dataset_path: allenai/WildBench
dataset_name: v2
dataset_kwargs: {revision: 7c05c1b4550282b2ed6a2e6ac5db069f1e07df5c}
process_docs: !function scenarios.wildbench_conversations
doc_to_messages: messages
generation_kwargs: {until: [], max_gen_toks: 12000, do_sample: false}
metric_list:
  - metric: wildbench_score
    rubric:
      template:
        url: https://raw.githubusercontent.com/allenai/WildBench/d6b8dcaf377d173d031980f97c16e1a82618c03d/evaluation/eval_template.score.v2.md
      slots:
        "{$history}": "{{history | trim}}"
        "{$user_query}": "{{question}}"
        "{$model_output}": "{{response}}"
        "{$checklist}": "- {{checklist | join('\\n- ')}}"
      # The number must end the field, so that the template's own `[1~10]` is no score of 1.
      parse: '(?m)"score"\s*:\s*"?\[?(\d+(?:\.\d+)?(?:/\d+)?)\]?"?\s*(?:[,}]|$)'
      scale: 1-10
      rescale: true
      empty_score: 1
      max_gen_toks: 2000
