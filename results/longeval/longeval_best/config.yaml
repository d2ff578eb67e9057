seed: 0
batch_size: 32
ship: best
model:
  name: FacebookAI/roberta-large
  max_tokens: 128
  year_prefix: false
  mask_tweets: null
  dropout: null
  unseen_years: nearest
  calibrate: true
data:
  train:
  - tfds:longeval/train
  dev:
  - tfds:longeval/practice[:1344]
  - tfds:longeval/practice[1344:]
  unlabeled: []
  eval:
  - tfds:longeval/test[:908]
  - tfds:longeval/test[908:1816]
  - tfds:longeval/test[1816:]
  dev_fraction: 0.1
  exclude_eval_texts: true
  stripped_share: 0.5
  text_column: null
  date_column: null
  label_column: null
  encoding: utf-8
  date_order: null
  sheet: null
optimizer:
  schedule: cosine
  warmup: 0.06
teacher:
  epochs: 1.0
  learning_rate: 1.25e-05
  patience: 0
pseudo_labels:
  years: 'true'
  first_year: null
  last_year: null
  max_rows: null
  shard_rows: 16384
  collapse_share: 0.97
student:
  steps: null
  learning_rate: null
  start: teacher
  soft_labels: true
  neighbours: 16
  balance: true
finetune:
  epochs: 0.0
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
