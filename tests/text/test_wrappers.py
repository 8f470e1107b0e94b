import pytest

import keras_caption as kc
from keras_caption.errors import CaptionError
from keras_caption.text.wrappers import unwrapped

CAPTIONS = ["A red kite & a café on a hill", "Two dogs run along a wet beach", "A man fixes a bike"]
CERTAIN = [
    "<p>{}</p>",
    '<div class="x"><span style="color: red">{}</span><br/></div>&nbsp;',
    "&lt;p&gt;{}&lt;/p&gt;",
    "\x1b[1;32m{}\x1b[0m",
    "\\x1b[32m{}\\x1b[0m\\n",
    "**{}**",
    "## {}",
    "[{}](https://example.com/a)",
    "<start> {} <end>",
    "startseq {} endseq",
    "sos {} eos",
    "</s><s>{}</s><pad><pad>",
    "{}<|im_end|>",
    "<think>Let me look.</think>{}",
    "{{'<MORE_DETAILED_CAPTION>': '{}'}}",
    '[{{"generated_text": "{}", "score": 0.5}}]',
    '```json\n{{"caption": "{}"}}\n```',
    "['{}']",
    "User:\n\n\nWrite a caption.\nAssistant: {}",
    "User:<image>Write a caption.<end_of_utterance>\nAssistant: {}<end_of_utterance>",
    "A chat with an assistant. USER: <image>\nWhat is it? ASSISTANT: {}",
    "[INST] <image>\nWhat is it? [/INST] {}",
    "system\nYou are a helpful assistant.\nuser\nDescribe it.\nassistant\n{}",
    "<|im_start|>user\nDescribe it.<|im_end|>\n<|im_start|>assistant\n{}<|im_end|>",
    "<bos><start_of_turn>user\nDescribe it.<end_of_turn>\n<start_of_turn>model\n{}",
    "Question: what is it? Answer: {}",
    "Assistant: {}",
    "user\n\nDescribe it.assistant\n\n{}",
    "system You are helpful. user Describe it. assistant {}",
    "### Instruction:\nDescribe it.\n\n### Response:\n{}",
    '<meta charset="utf-8"><!-- wp:paragraph --><p>{}</p>',
    "<![CDATA[{}]]>",
    "[b]{}[/b]",
]
UNCERTAIN = [
    "Describe this image. {}",
    "What is in the picture? {}",
    "caption en\n{}",
    "You write captions. Describe this image. Be brief. {}",
    "Message(content='{}', role='assistant')",
    "{{{{en|1={}}}}}",
    '{{"caption": "{}", "mood": "calm"}}',
    '{{"caption": "{}',
    "{}<loc_10><loc_20>",
    "<s_text>{}</s_text>",
]
NO_WRAPPERS = [
    "sks style, {}",
    "ohwx man. {}",
    "<my-cat> {}",
    "<s0><s1> {}",
    "[trigger] {}",
    "A photo of sks: {}",
    "The lungs are clear. {}",
    "{} <unk>",
    "{}, where 1 < 2 and 3 > 2, by R&D; 2 * 3 * 4",
    "{} beside a Canon EOS",
    "#1 {} #sunset",
    "{} under a sign that says <div>",
    "A shop assistant: {}",
    "{},\\right.\\nu",
    "{}, saved in C:\\new\\red",
]


def checked(texts, choice=None):
    return [text for (text,) in unwrapped([[text] for text in texts], "captions", choice)]


def wrapped(form):
    return [form.format(caption) for caption in CAPTIONS]


@pytest.mark.parametrize("form", CERTAIN)
def test_what_is_certain_is_removed_with_a_warning(caplog, form):
    assert checked(wrapped(form)) == CAPTIONS and "--wrappers keep" in caplog.text
    assert checked(wrapped(form), "keep") != CAPTIONS


@pytest.mark.parametrize("form", UNCERTAIN)
def test_what_is_not_is_asked_about_unless_it_is_a_stray(caplog, form):
    with pytest.raises(CaptionError, match="(?s)3 of the 3.*--wrappers remove.*--wrappers keep"):
        checked(wrapped(form))
    assert checked(wrapped(form), "remove") == CAPTIONS
    stray = [wrapped(form)[0], *CAPTIONS]
    assert checked(stray) == checked(stray, "keep")


@pytest.mark.parametrize("text", ["A shirt that says <b>hi</b>", "Question: 2 + 2? Answer: 4"])
def test_one_caption_may_quote_what_a_photo_shows(caplog, text):
    assert checked([text, *CAPTIONS]) == [text, *CAPTIONS] and "--wrappers remove" in caplog.text


def test_the_labels_of_boxes_are_no_caption():
    texts = ["dog<loc_1><loc_2>red ball<loc_3><loc_4>", "A dog<loc_1> runs after a ball<loc_3>"]
    assert checked(texts, "remove") == ["", "A dog runs after a ball"]


def test_results_that_only_begin_alike_are_scored_with_a_warning(caplog):
    results = wrapped("a photography of {}")
    assert kc.score(results, CAPTIONS, meteor=False)["bleu_4"] < 0.9
    assert "'a photography of'" in caplog.text
    assert kc.score(results, CAPTIONS, meteor=False, wrappers="remove")["bleu_4"] > 0.99


@pytest.mark.parametrize("form", NO_WRAPPERS)
def test_trigger_words_and_signs_are_text(caplog, form):
    assert checked(wrapped(form)) == wrapped(form) and not caplog.records


@pytest.mark.parametrize("form", [*CERTAIN, *UNCERTAIN, "Beschreibe das Bild. {}"])
def test_perfect_results_score_perfectly(form):
    choice = None if form in CERTAIN else "remove"
    scores = kc.score(wrapped(form), CAPTIONS, meteor=False, wrappers=choice)
    assert scores["bleu_4"] == pytest.approx(1)
