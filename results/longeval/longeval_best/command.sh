#!/bin/sh
# Makes the files beside this one. Run it in the folder that holds the LongEval files.
set -e
TEMPFLAX_MANUAL_DIR=. tempflax run --config=longeval_best --workdir=runs/longeval_best
for year in 2016 2018 2021; do
  tempflax predict --model=runs/longeval_best --input=interim_test_$year.json --output=test_$year.jsonl
done
