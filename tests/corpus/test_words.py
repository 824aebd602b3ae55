"""The words of each writing system, from both `Tokenizer.split` and the corpus reader."""

import subprocess
import sys
from unittest import mock

import pytest

from lexwalk.corpus import buffers
from lexwalk.corpus.diagnostics import TOO_LONG, ReadDiagnostics
from lexwalk.settings.tokenizers import Tokenizer
from lexwalk.settings.word_boundaries import MAX_RUN_LENGTH
from tests.corpus.support import read_file

EXAMPLES = {
    "ascii": ('well-known 3.5 a:b e.g. x_y "it"s', "well known 3 5 a b e g x y it s"),
    "chinese": ("我们喜欢音乐，你好。", "我们 喜欢 音乐 你好"),
    "chinese-punctuation": ("朋友‘你好’北京·上海", "朋友 你好 北京 上海"),
    "mixed-scripts": ("iPhone手机2024年", "iphone 手机 2024 年"),
    "kangxi-radicals": ("\u2f24学 \u2f08", "大学 人"),
    "japanese": ("人々はｺｰﾋｰを飲む", "人々 は コーヒー を 飲む"),
    "thai": ("ฉันรักแมว๒๕ น\u0e4d\u0e49\u0e32", "ฉัน รัก แมว ๒๕ น้ำ"),
    "lao": ("ພາສາລາວ", "ພາສາ ລາວ"),
    "khmer": ("ខ្ញុំស្រលាញ់", "ខ្ញុំ ស្រលាញ់"),
    "burmese": ("မြန်မာဘာသာစကား", "မြန်မာဘာသာ စကား"),
    "korean": ("한국어를 배워요", "한국어를 배워요"),
    "format-characters": ("\u200fa\u2060b\ufeffc\u200ed\xade\u202c f'\u2060g", "abcde f'g"),
    "variation-selectors": ("音\U000e0100乐 a\ufe0fb ❤\ufe0f", "音乐 ab"),
    "zero-width-space": ("a\u200bb", "a b"),
    "tatweel": ("قـــلم ـقلم ـــ", "قلم قلم"),
    "edge-zwnj": ("قلم\u200c \u200cقلم قلم\u200d قلم\u200cـ", "قلم قلم قلم قلم"),
    "inner-zwnj": ("می\u200cروم می\u200c\u200cروم", "می\u200cروم می\u200cروم"),
    "latin-zwnj": ("Auf\u200clage", "auflage"),
    "indic-zwj": ("ශ්\u200dරී അവന്\u200d", "ශ්\u200dරී അവന്\u200d"),
    "apostrophes": ("a’b a‘b aʼb a＇b a´b a`b a′b aʻb ‘c’ `c`", "a'b " * 8 + "c c"),
    "turkish": ("İZMİR I\u0307zmir i\u0307zmir ılık", "izmir izmir izmir ılık"),
    "turkish-marks": ("İ\u0323 I\u0307\u0323", "ị ị"),
    "sigma": ("ΦΩΣ φωσ φως ΣΑΣ σ'αυτό", "φως φως φως σας σ'αυτό"),
    "case-folding": ("µm ſo Maße MAẞE Masse", "μm so maße maße masse"),
    "catalan": ("IL·LUSIÓ iŀlusió a· ·b 2·3 c·4", "il·lusió il·lusió a b 2 3 c 4"),
    "gershayim": ('דו"ח דו״ח דו”ח "שלום"', "דו״ח דו״ח דו״ח שלום"),
    "geresh": ("ג'ורג' ג׳ורג׳ ג’ירפה", "ג׳ורג׳ ג׳ורג׳ ג׳ירפה"),
    "armenian": ("Ինչո՞ւ ինչու գնա՛։", "ինչու ինչու գնա"),
}


@pytest.mark.parametrize(("text", "expected"), EXAMPLES.values(), ids=EXAMPLES)
def test_text_is_split_into_expected_words(text, expected):
    assert Tokenizer("words").split(text) == expected.split()
    assert read_file("a.txt", text.encode()) == [expected.split()]


def test_keep_case_disables_only_case_folding():
    assert Tokenizer("words", keep_case=True).split("İz\u2060mir ΦΩΣ") == ["İzmir", "ΦΩΣ"]


def test_segmentation_does_not_depend_on_earlier_runs():
    split = Tokenizer("words").split
    assert (
        split("ー我们喜欢音乐")
        == split("你好 ー我们喜欢音乐")[1:]
        == ["ー", "我们", "喜欢", "音乐"]
    )


@pytest.mark.slow
@pytest.mark.parametrize("chunk_bytes", [100_003, 2**23])
def test_megabytes_without_delimiters_are_segmented(chunk_bytes):
    words = ["我们", "喜欢", "音乐", "朋友"] * (25 * MAX_RUN_LENGTH)
    diagnostics = ReadDiagnostics()
    assert read_file("a.txt", "".join(words).encode(), chunk_bytes, diagnostics) == [words]
    assert TOO_LONG not in diagnostics.topics


@pytest.mark.slow
def test_long_runs_are_split_at_offsets_independent_of_buffers():
    text = "图书馆" * (8 * MAX_RUN_LENGTH)
    with mock.patch.object(buffers, "_MAX_PENDING_BYTES", 4):
        assert read_file("a.txt", text.encode(), 10_007) == [Tokenizer("words").split(text)]


@pytest.mark.slow
def test_spaced_text_does_not_import_icu():
    code = "from lexwalk.settings.tokenizers import Tokenizer; import sys\n"
    code += "Tokenizer('words').split('café'); assert 'icu4py' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
