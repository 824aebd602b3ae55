"""The rules of docs/corpora.md, one character at a time."""

import re
import unicodedata

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
ABBREVIATIONS = {"Mr", "Mrs", "Ms", "Dr", "Prof", "St", "Jr", "Sr", "vs", "cf"}
CLOSING_MARKS = "\"')]’”»」』）"


def split_words(text, keep_case=False, numbers_as_words=False):
    """Version 1 of `words`. Version 2 differs only where tests/corpus/test_words.py shows."""

    def can_start_word(character):
        is_spelled_digit = numbers_as_words and character.isdecimal()
        return unicodedata.category(character)[0] in "LN" and not is_spelled_digit

    words, word = [], ""
    for character, next_character in zip(text + " ", text[1:] + "  ", strict=False):
        is_mark = unicodedata.category(character)[0] == "M" or character in "\xad\u200c\u200d"
        is_joiner = character in "'’" and can_start_word(next_character)
        if can_start_word(character) or (word and (is_mark or is_joiner)):
            word += character
            continue
        if word:
            words.append(normalize_word(word, keep_case))
        if numbers_as_words and character.isdecimal():
            words.append(DIGITS[int(character)])
        word = ""
    return words


def normalize_word(word, keep_case):
    letters = ""
    for character in word:
        nfkc_form = unicodedata.normalize("NFKC", character)
        is_presentation_form = (
            "\ufb00" <= character <= "\ufdff" or "\ufe70" <= character <= "\uffdc"
        )
        letters += (
            nfkc_form
            if is_presentation_form and character.isalnum() and " " not in nfkc_form
            else character
        )
    letters = letters if keep_case else letters.lower()
    return unicodedata.normalize("NFC", letters.replace("’", "'").replace("\xad", ""))


def split_whitespace(text):
    return text.replace("\ufeff", " ").split()


def split_sequences(record, sequence="line", rejoin_hyphens=False):
    lines = re.split(r"\r\n|\r|\n", record)
    if rejoin_hyphens:
        lines = rejoin_lines(lines)
    if sequence == "line":
        return lines
    if sequence == "record":
        return [" ".join(lines)]
    paragraphs = [""]
    for line in lines:
        if line.strip(" \t\f\v"):
            paragraphs[-1] += line + " "
        else:
            paragraphs.append("")
    if sequence == "paragraph":
        return paragraphs
    return [sentence for paragraph in paragraphs for sentence in split_sentences(paragraph)]


def rejoin_lines(lines):
    joined_lines = lines[:1]
    for line in lines[1:]:
        previous_line, next_line = joined_lines[-1].rstrip(" \t"), line.lstrip(" \t\f")
        letter = previous_line[-2:-1]
        is_split = previous_line.endswith(("-", "\xad", "‐")) and (
            letter.isalpha() or letter > "\x7f"
        )
        if is_split and next_line[:1].isalpha() and not next_line[0].isupper():
            joined_lines[-1] = previous_line[:-1] + next_line
        else:
            joined_lines.append(line)
    return joined_lines


def split_sentences(paragraph):
    sentences = [""]
    for character, next_character in zip(paragraph, paragraph[1:] + " ", strict=False):
        sentences[-1] += character
        stripped_text = sentences[-1].rstrip(CLOSING_MARKS)
        if stripped_text.endswith(tuple("。！？")):
            is_end = next_character not in CLOSING_MARKS
        elif stripped_text.endswith("."):
            last_word = re.search(r"[\w\x80-\U0010ffff]*$", stripped_text[:-1])[0]
            is_initial = len(last_word) == 1 and "A" <= last_word <= "Z"
            is_latin = re.search(r"(?<![\w\x80-\U0010ffff])(e\.g|i\.e)\.$", stripped_text)
            is_abbreviation = last_word in ABBREVIATIONS or is_initial or is_latin
            is_end = next_character in " \t\xa0" and not is_abbreviation
        else:
            is_end = next_character in " \t\xa0" and stripped_text.endswith(tuple("!?…؟۔।॥"))
        if is_end:
            sentences.append("")
    return sentences
