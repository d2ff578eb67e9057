"""The pretrained encoder that a config names, with the way that it will read texts."""

import dataclasses

from tempflax.config import ModelConfig
from tempflax.data.tokenizer import TextFormat, Tokenizer, convert_tokenizer
from tempflax.errors import TempflaxError
from tempflax.model.pretrained import Pretrained
from tempflax.model.spec import ModelSpec


@dataclasses.dataclass(frozen=True)
class BaseModel:
    pretrained: Pretrained
    tokenizer: Tokenizer
    dropout: float | None

    @classmethod
    def open(cls, config: ModelConfig, weights: bool = True) -> "BaseModel":
        pretrained = Pretrained.find(config.name, weights)
        spec = ModelSpec.from_config(pretrained.config, num_labels=2)
        if (config.max_tokens or 0) > spec.max_tokens:
            raise TempflaxError(
                f"model.max_tokens: expected at most {spec.max_tokens}, the limit of "
                f"{config.name}; found {config.max_tokens}."
            )
        text_format = TextFormat(
            max_tokens=config.max_tokens or spec.max_tokens,
            year_prefix=config.year_prefix,
            mask_tweets=pretrained.is_bernice if config.mask_tweets is None else config.mask_tweets,
        )
        tokenizer = Tokenizer(convert_tokenizer(pretrained.folder), text_format, spec.vocab_size)
        return cls(pretrained, tokenizer, config.dropout)

    def spec(self, num_labels: int) -> ModelSpec:
        spec = ModelSpec.from_config(self.pretrained.config, num_labels)
        return spec if self.dropout is None else spec.with_dropout(self.dropout)
