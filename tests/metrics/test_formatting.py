from keras_caption.metrics.formatting import format_scores


def test_scores_are_labelled_ordered_and_scaled_but_counts_are_not_scaled():
    table = format_scores(
        {"mine": 0.5, "images": 30, "cider": 1.0, "meteor": None, "bleu_4": 0.1908}
    )
    assert [line.split() for line in table.splitlines()] == [
        ["BLEU-4", "19.1"],
        ["METEOR", "n/a"],
        ["CIDEr", "100.0"],
        ["Images", "30"],
        ["mine", "50.0"],
    ]
    assert len(set(map(len, table.splitlines()))) == 1
