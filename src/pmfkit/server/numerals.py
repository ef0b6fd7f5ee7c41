"""The ways in which a title may spell a number: in digits, as a Roman numeral, or as one English word."""

_NUMBERS = """
    1 i one 1st first
    2 ii two 2nd second
    3 iii three 3rd third
    4 iv four 4th fourth
    5 v five 5th fifth
    6 vi six 6th sixth
    7 vii seven 7th seventh
    8 viii eight 8th eighth
    9 ix nine 9th ninth
    10 x ten 10th tenth
    11 xi eleven 11th eleventh
    12 xii twelve 12th twelfth
    13 xiii thirteen 13th thirteenth
    14 xiv fourteen 14th fourteenth
    15 xv fifteen 15th fifteenth
    16 xvi sixteen 16th sixteenth
    17 xvii seventeen 17th seventeenth
    18 xviii eighteen 18th eighteenth
    19 xix nineteen 19th nineteenth
    20 xx twenty 20th twentieth
    30 thirty
    40 forty
    50 fifty
    60 sixty
    70 seventy
    80 eighty
    90 ninety
"""
_SPELLINGS = {word: line.split() for line in _NUMBERS.splitlines() for word in line.split()}


def spellings(word: str) -> list[str]:
    """Return every lowercase spelling of the number that `word` stands for, or only `word` if it is no number.

    >>> spellings("ii")
    ['2', 'ii', 'two', '2nd', 'second']
    """
    return _SPELLINGS.get(word, [word])
