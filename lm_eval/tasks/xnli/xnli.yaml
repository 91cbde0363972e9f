include: _about.yaml
task: xnli_${language}
dataset_path: facebook/xnli
dataset_name: ${language}
training_split: train
validation_split: validation
output_type: multiple_choice
doc_to_text: ""
doc_to_choice: &choices >-
  {{ [premise + ", ${right}? ${links[0]}, " + hypothesis,
  premise + ", ${right}? ${links[1]}, " + hypothesis,
  premise + ", ${right}? ${links[2]}, " + hypothesis] }}
doc_to_target: label
metric_list: [{metric: acc}]
corrected:
  - by: xnli_arabic_no
    value: *choices
    upstream: >-
      {{ [premise + ", ${right}? ${links[0]}, " + hypothesis,
      premise + ", ${right}? ${links[1]}, " + hypothesis,
      premise + ", ${right}? ${upstreams_no | default(links[2])}, " + hypothesis] }}
metadata: {version: 1.0}
# The links stand for entailment, neutral and contradiction.
for_each:
  - {language: ar, right: صحيح, links: [نعم, لذا, لا], upstreams_no: رقم}
  - {language: bg, right: правилно, links: [да, така, не]}
  - {language: de, right: richtig, links: [Ja, Auch, Nein]}
  - {language: el, right: σωστός, links: [Ναί, Έτσι, όχι]}
  - {language: en, right: right, links: ["Yes", Also, "No"]}
  - {language: es, right: correcto, links: [Sí, Asi que, "No"]}
  - {language: fr, right: correct, links: [Oui, Aussi, Non]}
  - {language: hi, right: सही, links: [हाँ, इसलिए, नहीं]}
  - {language: ru, right: правильно, links: [Да, Так, Нет]}
  - {language: sw, right: sahihi, links: [Ndiyo, Hivyo, Hapana]}
  - {language: th, right: ถูกต้อง, links: [ใช่, ดังนั้น, ไม่]}
  - {language: tr, right: doğru, links: [Evet, Böylece, Hayır]}
  - {language: ur, right: صحیح, links: [جی ہاں, اس لئے, نہیں]}
  - {language: vi, right: đúng, links: [Vâng, Vì vậy, Không]}
  - {language: zh, right: 正确, links: [是的, 所以, 不是的]}
