from twogate.data.text.vocabulary import FIRST, PADDING, UNKNOWN, Vocabulary


def test_a_vocabulary_keeps_the_commonest_tokens_in_a_fixed_order():
    vocabulary = Vocabulary.of_counts({"d": 1, "c": 2, "b": 2, "a": 2, "e": 5}, least=2, most=3)
    assert vocabulary.tokens == ("e", "a", "b")
    encoded = vocabulary.encode(["ez", "", "b"])
    assert encoded.values.tolist() == [FIRST, UNKNOWN, FIRST + 2]
    assert encoded.lengths.tolist() == [2, 0, 1]
    assert vocabulary.decode([*encoded.values, PADDING]) == ["e", "<unk>", "b"]
