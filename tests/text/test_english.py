from keras_caption.text.english import content_of, is_another_language, plural_of, takes_an

ENGLISH = set("a the and of with at in on is dog man runs sits grass".split())  # noqa: SIM905
GERMAN = set("ein der und mit in an hund mann läuft sitzt gras".split())  # noqa: SIM905


def test_a_language_is_told_from_new_words_in_the_same_one():
    assert is_another_language(GERMAN, ENGLISH) and is_another_language(ENGLISH, GERMAN)
    assert not is_another_language(["a", "quokka", "grins"], ENGLISH)
    assert not is_another_language(ENGLISH | {f"species{n}" for n in range(50)}, ENGLISH)


def test_plurals_and_articles():
    plurals = {"dog": "dogs", "puppy": "puppies", "cookie": "cookies", "bus": "buses"}
    for singular, plural in plurals.items():
        assert plural_of(singular) == plural_of(plural) == plural
        assert content_of(singular) == content_of(plural)
    assert plural_of("mouse") == "mice"
    assert takes_an("hour") and not takes_an("unicorn")
