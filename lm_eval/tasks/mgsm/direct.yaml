include: _common.yaml
task: mgsm_direct_${language}
tag: mgsm_direct
# Only training rows have a worked answer, and their questions already start with the label.
doc_to_text: "{% if answer is none %}${question} {% endif %}{{ question }}\n${answer}"
target_delimiter: ""
doc_to_target: "{{ answer_number }}"
filter_list:
  - name: remove_whitespace
    filter: [{function: remove_whitespace}, {function: take_first}]
  - name: flexible-extract
    filter:
      - {function: last_number, thousands: "${thousands | default('')}"}
      - function: take_first
