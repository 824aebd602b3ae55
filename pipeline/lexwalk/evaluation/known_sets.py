"""Identify the published test sets by fingerprints of their content."""

import hashlib
import re
import unicodedata

from lexwalk.evaluation.items import Dataset, SimilaritySet

# The sets of Table 1 in the LexVec paper.
NINE_SIMILARITY_SETS = ("WSim", "WRel", "MEN", "MTurk", "RW", "SimLex-999", "MC", "RG", "SCWS")
MEAN_OF_NINE = "Mean of nine"

# `compute_set_fingerprint(dataset, ignore_case=True)`, in the papers' order. If two editions of a
# set are loaded, the first one here gets the name.
NAME_BY_FINGERPRINT = {
    "c7ac5ce6935de99f": "WSim",
    "740e2c66005af2de": "WRel",
    "8e5e12a349fe6cf6": "WS-353",
    "643218af70a530fe": "MEN",  # Lemmas.
    "ac003db4e95f09a2": "MEN",  # The natural form.
    "f68cab8fd3820983": "MTurk",
    "fbdc3164a70e66fd": "RW",
    "76c73e99acd687e0": "SimLex-999",
    "6aaa14ee3b445efa": "MC",
    "8b359d6d309a4603": "RG",
    "d87e3a5a5fc10aa2": "SCWS",
    "13c40985be72ee23": "Google",
    "996fb84b84614f8a": "MSR",
    "5ca61cc81650bca0": "BATS",  # Version 3.0.
    "7072910174aea6a5": "STS-B",  # The English test split.
}

# BATS names each relation with its category's initial and a number: "E01 [country - capital]".
BATS_CATEGORIES = {
    "I": "inflectional",
    "D": "derivational",
    "E": "encyclopedic",
    "L": "lexicographic",
}
BATS_RELATION = re.compile(r"[IDEL]\d\d(?!\d)")


def compute_set_fingerprint(dataset: Dataset, ignore_case: bool = False) -> str:
    """A hash that is independent of row order, the word order in a rated pair, sections, number
    formatting and the Unicode normalisation form."""

    def normalise_text(text: str) -> str:
        return unicodedata.normalize("NFC", text.lower() if ignore_case else text)

    if isinstance(dataset, SimilaritySet):
        pairs = ((sorted(map(normalise_text, pair[:2])), pair.rating) for pair in dataset.pairs)
        lines = [f"{word1}\t{word2}\t{rating:.6g}" for (word1, word2), rating in pairs]
    else:
        lines = normalise_text("\n".join(["\t".join(q[:4]) for q in dataset.questions])).split("\n")
    return hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()[:16]
