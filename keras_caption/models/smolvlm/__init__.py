"""SmolVLM (Marafioti et al. 2025): a pretrained vision-language model as one more captioner."""

from keras_caption.models.smolvlm.detailed import HintedSmolVLM
from keras_caption.models.smolvlm.model import SmolVLM

__all__ = ["HintedSmolVLM", "SmolVLM"]
