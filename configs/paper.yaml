# The paper's submitted system: two epochs on train plus practice, 22,000 student steps.
ship: last
model:
  name: jhu-clsp/bernice
  max_tokens: 128
  unseen_years: literal
  calibrate: false
data:
  train: [tfds:longeval/train, tfds:longeval/practice]
  dev: ["tfds:longeval/practice[:1344]", "tfds:longeval/practice[1344:]"]
  unlabeled: tfds:longeval/unlabelled
  eval:
    - tfds:longeval/test[:908]
    - tfds:longeval/test[908:1816]
    - tfds:longeval/test[1816:]
  exclude_eval_texts: false
optimizer: {schedule: constant, warmup: 0}
teacher: {epochs: 2, learning_rate: 1.0e-5}
pseudo_labels: {years: random, first_year: 2013, last_year: 2021}
student:
  steps: 22000
  start: pretrained
  soft_labels: false
  neighbours: 0
  balance: false
finetune: {epochs: 2}
