seed: 0
batch_size: 32
ship: last
model:
  name: model
  max_tokens: null
  year_prefix: true
  mask_tweets: null
  dropout: 0.0
  unseen_years: nearest
  calibrate: false
data:
  train:
  - train.jsonl
  dev:
  - dev.jsonl
  unlabeled:
  - unlabeled.jsonl
  eval: []
  dev_fraction: 0.1
  exclude_eval_texts: true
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
  epochs: 30.0
  learning_rate: 0.02
  patience: 0
pseudo_labels:
  years: 'true'
  first_year: null
  last_year: null
  max_rows: null
  shard_rows: 16384
  collapse_share: 0.97
student:
  steps: 60
  learning_rate: null
  start: teacher
  soft_labels: true
  neighbours: 16
  balance: true
finetune:
  epochs: 2.0
  learning_rate: 0.001
  patience: 0
checkpoint:
  every_steps: 4
  every_minutes: 10.0
compute:
  precision: fp32
  pack: true
  compact_embeddings: true
  accumulation_steps: null
  steps_per_dispatch: null
  shard_weights: false
