#!/bin/sh
# Makes the files beside this one. Run it in the folder that holds the LongEval files and
# the stand-in for the unlabelled tweets.
set -e
TEMPFLAX_MANUAL_DIR=. tempflax run --config=paper --workdir=runs/paper \
  --config.model.name=FacebookAI/xlm-roberta-base --config.student.steps=2000 \
  --config.data.unlabeled=unlabeled_standin.jsonl.gz
for year in 2016 2018 2021; do
  tempflax predict --model=runs/paper --input=interim_test_$year.json --output=test_$year.jsonl
done
