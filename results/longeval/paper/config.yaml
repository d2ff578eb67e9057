seed: 0
batch_size: 32
ship: last
model:
  name: FacebookAI/xlm-roberta-base
  max_tokens: 128
  year_prefix: true
  mask_tweets: null
  dropout: null
  unseen_years: literal
  calibrate: false
data:
  train:
  - tfds:longeval/train
  - tfds:longeval/practice
  dev:
  - tfds:longeval/practice[:1344]
  - tfds:longeval/practice[1344:]
  unlabeled:
  - unlabeled_standin.jsonl.gz
  eval:
  - tfds:longeval/test[:908]
  - tfds:longeval/test[908:1816]
  - tfds:longeval/test[1816:]
  dev_fraction: 0.1
  exclude_eval_texts: false
  stripped_share: 0.0
  text_column: null
  date_column: null
  label_column: null
  encoding: utf-8
  date_order: null
  sheet: null
optimizer:
  schedule: constant
  warmup: 0.0
teacher:
  epochs: 2.0
  learning_rate: 1.0e-05
  patience: 0
pseudo_labels:
  years: random
  first_year: 2013
  last_year: 2021
  max_rows: null
  shard_rows: 16384
  collapse_share: 0.97
student:
  steps: 2000
  learning_rate: null
  start: pretrained
  soft_labels: false
  neighbours: 0
  balance: false
finetune:
  epochs: 2.0
  learning_rate: null
  patience: 0
checkpoint:
  every_steps: 2000
  every_minutes: 10.0
compute:
  precision: auto
  pack: true
  compact_embeddings: true
  accumulation_steps: null
  steps_per_dispatch: null
  shard_weights: false
