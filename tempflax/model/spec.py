"""An encoder's sizes and conventions, read from a Hugging Face `config.json`."""

import dataclasses
from typing import Any

from tempflax.errors import TempflaxError

FAMILIES = ("xlm-roberta", "roberta", "bert")


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """Field names and defaults are those of Hugging Face's configs."""

    model_type: str
    num_labels: int
    vocab_size: int
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    pad_token_id: int = 1
    layer_norm_eps: float = 1e-12
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    classifier_dropout: float | None = None
    initializer_range: float = 0.02

    @classmethod
    def from_config(cls, config: dict[str, Any], num_labels: int) -> "ModelSpec":
        if config.get("model_type") not in FAMILIES:
            raise TempflaxError(
                f"Expected a model of type {', '.join(FAMILIES)}; found "
                f"{config.get('model_type')!r}. Choose another with --config.model.name."
            )
        supported = {"hidden_act": "gelu", "position_embedding_type": "absolute"}
        for key, value in {**supported, "is_decoder": False}.items():
            if config.get(key, value) != value:
                raise TempflaxError(
                    f"Expected {key}={value!r} in the model's config.json; found "
                    f"{config[key]!r}. Choose another model with --config.model.name."
                )
        names = {field.name for field in dataclasses.fields(cls)}
        given = {key: value for key, value in config.items() if key in names and value is not None}
        return cls(**{**given, "num_labels": num_labels})

    @property
    def is_bert(self) -> bool:
        return self.model_type == "bert"

    @property
    def first_position(self) -> int:
        """RoBERTa's position table starts after its padding id."""
        return 0 if self.is_bert else self.pad_token_id + 1

    @property
    def max_tokens(self) -> int:
        return self.max_position_embeddings - self.first_position

    @property
    def head_dropout(self) -> float:
        if self.classifier_dropout is None:
            return self.hidden_dropout_prob
        return self.classifier_dropout

    @property
    def usual_learning_rate(self) -> float:
        """Wider and deeper encoders need smaller steps: 1e-4 for MiniLM-L6, 1e-5 for a large."""
        return min(5e-4, 2.5e-5 * 12 * 768 / (self.num_hidden_layers * self.hidden_size))

    def with_dropout(self, rate: float) -> "ModelSpec":
        return dataclasses.replace(
            self,
            hidden_dropout_prob=rate,
            attention_probs_dropout_prob=rate,
            classifier_dropout=rate,
        )

    def forward_flops(self, tokens: int, texts: int) -> int:
        """Operations in the dense products that a forward pass needs. Lookups are not products."""
        width = self.hidden_size
        qkv = 3 * width * width
        rest = width * width + 2 * width * self.intermediate_size
        layers = self.num_hidden_layers
        return 2 * (tokens * (layers * qkv + (layers - 1) * rest) + texts * rest)
