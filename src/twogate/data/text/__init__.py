"""Words, vocabularies, tagged sentences and pairs of texts."""
