include: _common.yaml
task: gsm8k_numeric
filter_list:
  - name: last-number
    filter:
      - function: last_number
      - function: take_first
metadata: {version: 1.0}
