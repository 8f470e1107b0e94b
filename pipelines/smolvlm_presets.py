"""Writes the descriptions of the SmolVLM presets, which hold no weights. Downloads nothing.

python pipelines/smolvlm_presets.py
"""

import json

from keras_caption.models import SmolVLM
from keras_caption.presets import FOLDER
from keras_caption.presets.smolvlm import BASES

if __name__ == "__main__":
    for name in BASES:
        config = SmolVLM(name, name="smolvlm").get_config()
        (FOLDER / f"{name}.json").write_text(json.dumps(config, indent=1) + "\n")
