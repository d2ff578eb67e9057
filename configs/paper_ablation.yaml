# The paper's Table 2: train labels only, until dev stops rising, and 6,000 student steps.
ship: last
model:
  name: jhu-clsp/bernice
  max_tokens: 128
  unseen_years: literal
  calibrate: false
data:
  train: tfds:longeval/train
  dev: ["tfds:longeval/practice[:1344]", "tfds:longeval/practice[1344:]"]
  unlabeled: tfds:longeval/unlabelled
  eval:
    - tfds:longeval/test[:908]
    - tfds:longeval/test[908:1816]
    - tfds:longeval/test[1816:]
  exclude_eval_texts: false
optimizer: {schedule: constant, warmup: 0}
teacher: {epochs: 10, learning_rate: 1.0e-5, patience: 1}
pseudo_labels: {years: random, first_year: 2013, last_year: 2021}
student:
  steps: 6000
  start: pretrained
  soft_labels: false
  neighbours: 0
  balance: false
finetune: {epochs: 10, patience: 1}
