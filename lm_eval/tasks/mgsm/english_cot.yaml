include: native_cot.yaml
task: mgsm_en_cot_${language}
doc_to_text: "{% if answer is none %}${question} {% endif %}{{ question }}\nStep-by-Step Answer:"
filter_list:
  - name: strict-match
    filter:
      - {function: regex, regex_pattern: "The answer is (-?[0-9.,]+)"}
      - function: take_first
  - name: flexible-extract
    filter:
      - {function: last_number, thousands: "${thousands | default('')}"}
      - function: take_first
metadata: {version: 3.0}
