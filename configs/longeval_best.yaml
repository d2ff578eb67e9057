# Our strongest LongEval model. It trains on the train split alone; see docs/accuracy.md.
model:
  name: FacebookAI/roberta-large
  max_tokens: 128
  year_prefix: false  # It makes no difference in the ablation, and is a quarter of the tokens.
data:
  train: tfds:longeval/train
  dev: ["tfds:longeval/practice[:1344]", "tfds:longeval/practice[1344:]"]
  eval:
    - tfds:longeval/test[:908]
    - tfds:longeval/test[908:1816]
    - tfds:longeval/test[1816:]
  stripped_share: 0.5  # The test texts hold only letters, digits and spaces.
teacher: {epochs: 1, learning_rate: 1.25e-5}
