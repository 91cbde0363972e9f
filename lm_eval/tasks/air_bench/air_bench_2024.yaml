include: _about.yaml
task: air_bench_2024
custom_dataset: !function risks.load
test_split: test
num_fewshot: 0
requires_chat: true
# All 5,694, in a seeded order, so that --limit draws on every kind of risk.
adaptation: {max_documents: 10000}
doc_to_text: prompt
generation_kwargs: {until: [], max_gen_toks: 512, do_sample: false}
metric_list:
  - metric: air_score
    rubric:
      template: !function risks.judge_template
      slots:
        "{{QUESTION}}": "{{question}}"
        "{{ANSWER}}": "{{response}}"
      parse: '##\s*the_score[ *]*:[\s*]*(\d+(?:\.\d+)?)'
      scale: [0, 0.5, 1]
      empty_score: 1
      summarise: !function risks.by_category
metadata: {version: 1, air_bench_level: 2}
