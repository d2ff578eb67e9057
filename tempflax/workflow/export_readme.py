"""The model card of an export. It quotes no texts and names no local folders."""

import json
from pathlib import PurePath
from typing import Any

import jinja2

from tempflax.data.tokenizer import PREFIX
from tempflax.workflow.plain_text import markdown
from tempflax.workflow.results import SCORED_ROLES
from tempflax.workflow.scores import ESTIMATE_NOTE, format_f1
from tempflax.workflow.stored_model import ModelCard

_TEMPLATE = """\
---
library_name: transformers
pipeline_tag: text-classification
{% if hub_name %}
base_model: {{ hub_name }}
{% endif %}
tags: [tempflax]
---

# A text classifier trained with tempflax

It is {{ card.base_model | plain }} after the `{{ card.phase }}` phase.

- Classes: {{ card.labels | map("plain") | join(", ") }}
- Years seen in training: {{ card.trained_years | join(", ") }}

## Input

{% if card.text_format.year_prefix %}
- Put each text's year before it: `{{ prefix }}the text`.
{% if card.unseen_years == "nearest" %}
- For a year that is not listed above, write the nearest one that is.
{% endif %}
{% else %}
- The model reads the text alone, with no year before it.
{% endif %}
{% if card.text_format.mask_tweets %}
- Write each handle as `@USER` and each link as `HTTPURL`.
{% endif %}
- Cut the input to {{ card.text_format.max_tokens }} tokens.

```python
from transformers import pipeline

classify = pipeline("text-classification", model="path/to/this/folder")
classify("{{ prefix }}the text", truncation=True, top_k=None)
```

tempflax prepares the input by itself:

```python
import tempflax

tempflax.load("path/to/this/folder").predict(["the text"], {{ card.trained_years[-1] }})
```

{% if card.calibrate %}
The probabilities are calibrated on the dev set; the weights include the temperature.
{% else %}
The probabilities are not calibrated.
{% endif %}

## Scores

{% if rows %}
| set | rows | macro-F1 | 95% interval |
|---|---:|---:|---:|
{% for row in rows %}
| {{ row | join(" | ") }} |
{% endfor %}
{% if note %}

{{ note | plain }}
{% endif %}
{% else %}
None came with this model. `tempflax evaluate` scores it on a file.
{% endif %}
"""


def readme(card: ModelCard, scores: dict[str, Any], is_on_hub: bool) -> str:
    """`scores` is the phase's entry in `results.json`, or empty."""
    sets = [(role, s) for role in SCORED_ROLES if scores.get(role) for s in scores[role]["sets"]]
    environment = jinja2.Environment(trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters["plain"] = markdown
    prefix = PREFIX.format(year=card.trained_years[-1]) + " "
    return environment.from_string(_TEMPLATE).render(
        card=card,
        hub_name=is_on_hub and json.dumps(card.base_model),
        prefix=prefix if card.text_format.year_prefix else "",
        rows=[_row(role, score) for role, score in sets],
        note=ESTIMATE_NOTE * any(score["estimated"] for _, score in sets),
    )


def _row(role: str, score: dict[str, Any]) -> list[str]:
    return [
        f"{role}: {markdown(PurePath(score['name']).name)}",
        f"{score['labelled_rows'] or score['rows']:,}",
        format_f1(score["macro_f1"], score["estimated"]),
        "{:.3f} to {:.3f}".format(*score["interval"]) if score["interval"] else "",
    ]
