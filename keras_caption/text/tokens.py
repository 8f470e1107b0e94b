"""The ids that every tokenizer reserves.

A caption is stored as its word ids, then `END`, then `PAD`. `START` is only ever an input.
"""

PAD, UNKNOWN, START, END = range(4)
SPECIAL_TOKENS = ("<pad>", "<unk>", "<start>", "<end>")

MAX_CAPTION_TOKENS = 300
