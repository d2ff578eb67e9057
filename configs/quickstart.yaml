# The paper's four phases in a minute or two, on a synthetic corpus that the package generates.
model:
  name: google/bert_uncased_L-2_H-128_A-2
data:
  train: synthetic:train
  dev: synthetic:dev
  unlabeled: synthetic:unlabeled
  eval: [synthetic:test_2016, synthetic:test_2018, synthetic:test_2021]
teacher: {epochs: 6, learning_rate: 5.0e-4}
pseudo_labels: {years: random}
student:
  steps: 1500
  start: pretrained
  soft_labels: false
  neighbours: 0
  balance: false
finetune: {epochs: 2, learning_rate: 1.0e-4}
