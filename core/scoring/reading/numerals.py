"""Finds the numbers in a text, each whole or not at all."""

import re
from fractions import Fraction

from text_to_num import alpha2digit

from equipoise.scoring.reading.text import LETTER, Mention, Prose

LONGEST = 100
"""The most characters of a number, and the largest power of ten."""

_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALES |= {"lakh": 10**5, "crore": 10**7, "千": 10**3, "万": 10**4, "萬": 10**4, "만": 10**4, "亿": 10**8, "億": 10**8}
_SCALES |= {"mn": 10**6, "bn": 10**9, "百": 100}
_MONEY_SCALES = {"k": 10**3, "K": 10**3, "m": 10**6, "M": 10**6, "B": 10**9}
_DIGITS = (
    rf"(?:[1-9]\d{{0,2}}(?:(?:,\d{{3}})++|(?:,\d\d){{1,8}},\d{{3}}|(?:'\d{{3}})++"
    rf"|(?: \d{{3}}(?![\d/]|-[{LETTER}]))++)(?!\d)"
    r"|\d++)(?:\.\d++)?|\.\d++"
)
_PART = r" ?(?:\{ ?-? ?[\d.,]{1,40} ?\}|\d)"
_GROUP = r" ?(?:\{(?:[^{}\n]|\{[^{}\n]{0,60}\}){0,60}\}|\([^()\n]{0,60}\)|[\d.]{0,40}\d)"
_START = rf"(?<![{LETTER}\d_])(?<![{LETTER}\d]\.)"
_SIGN = r"(?P<sign>(?<![)%°}-])(?<![\d)%°] )-(?: (?=\\frac))?)?(?P<money>[$€£¥₹] ?)?(?P<late_sign>(?<=[$€£¥₹])-)?"
_LATEX_FRACTION = rf"(?:(?P<units>\d++) ?)?\\frac(?P<over>{_PART})(?P<under>{_PART})"
_MIXED = r"(?P<mixed>\d++)(?: and |[ -])(?P<proper>\d{1,2}/\d{1,3})(?![\d/])"
_EXPONENT = r"(?:[-+]?\d++|\{[-+]?\d++\}|\([-+]?\d++\))"
_DECIMAL = (
    rf"(?P<digits>{_DIGITS})(?:(?:[eE]| ?× ?10 ?\^ ?)(?P<tens>{_EXPONENT})|\^(?P<power>{_EXPONENT})"
    r"| ?/ ?(?P<divisor>\d++(?:,\d{3})*+(?:\.\d++)?))?"
)
_SCALE = (
    rf"(?P<scale>(?: ?(?i:{'|'.join(_SCALES)})s?(?![{LETTER}])){{1,3}})?"
    rf"(?(money)(?: ?(?P<money_scale>{'|'.join(_MONEY_SCALES)})\b(?![-/).]\S|\)))?)"
)
_FORMULA = rf"(?P<formula>\\(?:frac|binom)(?:{_GROUP}){{2}}|(?:\\sqrt(?:\[\d\])?|√){_GROUP})"
_NUMBER = re.compile(
    rf"(?=[-$€£¥₹.\d\\√])(?:{_START}{_SIGN}(?:{_LATEX_FRACTION}|{_MIXED}|{_DECIMAL}){_SCALE}|{_FORMULA})"
)
# Words of scale whose value is not read. Some differ between languages: a "billón" is a million millions.
_UNREAD_SCALE = (
    r"(?i:(?:(?:mil{1,2}|bil{1,2}|tril{1,2})[ijyh]?(?:[oóöõã]{1,2}[neo]|ar[dt]|ár[dt])\w{0,6}|milli[oó]\b|milj\w{0,8}"
    r"|(?:quadr|quint|sext|sept|z)illions?|mil|mill|mila|mille|milliers?|miles de|milhar(?:es)?|miliar|milyar|milj"
    r"|mio|mrd|mia|mln|mld|mdr|bln|trn|tn|tsd|tys|tis|jt|rb|cr|lacs?|arab|grand(?! [a-z])|k(?![-/])|gross(?! [a-z])"
    r"|juta|ribu|ratus|puluh|belas|triliun|triệu|nghìn|ngàn|trăm|tỷ|tỉ|bin|yüz|libo|elfu|laki|ezer|mii|tuhatta"
    r"|tausend|hundert|duizend|honderd|tusen|tusind|tysi[ąę]c\w{0,3}|tisíc\w?|cientos|centaines?|centenas?"
    r"|dutzend|docenas?|douzaines?|dúzias?)(?![\w'])"
    r"|млн|млрд|трлн|тыс|тис\b|тисяч|хиляд|мил+и[оа]|мільй|мілья|триллио|χιλιάδ|εκατομμ|δισεκατομμ"
    r"|[اأآ]لا?ف|مليون|ملايين|مليار|هزار|میلیون|میلیارد|لاکھ|کروڑ|אלף|אלפי|מיליון|מיליארד"
    r"|लाख|करोड|हज़?ार|अरब|सौ|मिलियन|बिलियन|লাখ|লক্ষ|কোটি|হাজার|லட்சம்|கோடி|ล้าน|แสน|หมื่น|พัน|ร้อย"
    r"|[十兆천백십억]|조(?![가-힣])|조원)"
)
# What makes a number a part of something else: a root, a power, a variable, a time, a date or a decimal comma.
_GOES_ON = re.compile(
    r" ?(?:\\(?:sqrt|pi|frac|overline|dot|bar|pm|ln|log|sin|cos|tan|theta|alpha|beta|lambda)|[√π±^]|pi\b|sqrt\b)"
    r"|[.,:/]?\d|\.\\|[A-Za-z]_|[abeiknrtxyzKMB]\b|/[a-z]\b(?<![smhgl])|\(\d|!(?= ?[=}$])|\.\.\.\d"
    r"| and a (?:half|third|quarter)| (?:squared|cubed|factorial)\b(?! units)| to the power| over \d++(?! ?[\w%-])"
    r"| (?:halves|thirds|(?:four|fif|six|seven|eigh|nin|ten|hundred|thousand)ths)\b|分[之の]"
    rf"|[ -]?{_UNREAD_SCALE}"
)
_CONTINUES = re.compile(
    r"(?:\d[.,:/]|[\^_][{(]?-?|(?:π|\\pi) ?/ ?|\b[a-z]/|\b(?:log|ln|sin|cos|tan|sqrt)[ ({]{0,2}"
    r"|(?:±|\\pm|\\overline\{) ?|分[之の])\Z"
)
# The rest of an amount, as the 500 of "3万500" and of "2 juta 500".
_AFTER_A_SCALE = re.compile(rf"\d ?(?:[十百千万萬亿億兆천백십만억]{{1,2}}零? ?|{_UNREAD_SCALE} )\Z")
# "5 feet 3 inches" is one amount, and neither of its numbers.
_TWO_UNITS = re.compile(
    r"(?i)\d++ ?(?:(?:feet|foot|ft)(?:,| and)? \d+ ?in(?:ch|\b)|(?:hours?|hrs?|h)(?:,| and)? \d+ ?min"
    r"|min(?:utes?)?(?:,| and)? \d+ ?sec|(?:pounds?|lbs?)(?:,| and)? \d+ ?o(?:unce|z)|dollars? and \d+ cent"
    r"|(?:billion|million|thousand|crore|lakh)s?,? \d+ (?:million|thousand|hundred|lakh))"
)
_WORD = (
    r"(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)teen"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|million|billion)\b"
)
_WORDS = re.compile(rf"(?i)\b(?P<sign>(?:minus|negative) )?(?P<words>{_WORD}(?:(?:[ -]| and | point ){_WORD}){{0,20}})")
_PART_IN_WORDS = re.compile(
    r"(?i)[ -](?:and an? )?(?:hal[fv]|third|quarter|(?:four|fif|six|seven|eigh|nin|ten)th|dozen)"
)
_BEFORE_PRONOUN = re.compile(r"(?i)\b(?:this|that|the|which|no|any|each|every|another|some|an?)(?: \w+)? $")
_AFTER_PRONOUN = re.compile(r"(?i) (?:of|can|could|might|may|must|would|should|another|moment|way)\b|'s")
_SIGN_IN_WORDS = re.compile(r"(?i)(?:\bnegative|(?:^|:|\bis) ?minus|[={] ?-) $|(?:负|負|マイナス)\Z")
_PART_OF = re.compile(r"(?i)\b(?:half|third|quarters?)(?: of)? an? $")


def numerals(prose: Prose) -> list[Mention]:
    """Return the numbers that are written in digits."""
    mentions: list[Mention] = []
    for match in _NUMBER.finditer(prose.text):
        start, end = match.span()
        partial = _GOES_ON.match(prose.text, end) or prose.before(start, _CONTINUES, 10)
        partial = partial or prose.before(start, _AFTER_A_SCALE, 16)
        value = None if partial else _value(match)
        if value and prose.before(start, _SIGN_IN_WORDS, 12):
            value = -abs(value)
        if mentions and (amount := _TWO_UNITS.match(prose.text, mentions[-1].start)) and amount.end() > start:
            start, value = mentions.pop().start, None
        mentions.append(Mention(start, end, value))
    return mentions


def number_words(prose: Prose) -> list[Mention]:
    """Return the numbers that are written in English words. "This one" is a pronoun, and "2 million" is a numeral."""
    mentions = []
    for match in _WORDS.finditer(prose.text):
        (start, end), words = match.span(), match["words"].lower()
        if words == "one" and (_AFTER_PRONOUN.match(prose.text, end) or _is_pronoun(prose, start)):
            continue
        if prose.text[max(start - 2, 0) : start].strip().isdigit() and words.split()[0] in _SCALES:
            continue
        digits = alpha2digit(words, "en", 0)
        readable = re.fullmatch(r"\d+(?:\.\d+)?", digits) and not _PART_IN_WORDS.match(prose.text, end)
        readable = readable and not prose.before(start, _PART_OF)
        mentions.append(Mention(start, end, Fraction(digits) * (-1 if match["sign"] else 1) if readable else None))
    return mentions


def _is_pronoun(prose: Prose, start: int) -> bool:
    match = prose.before(start, _BEFORE_PRONOUN)
    return bool(match and not match[0].endswith((" is ", " was ", " has ")))


def as_number(text: str) -> Fraction | None:
    """Return the value of a text that is one number and nothing else."""
    text = Prose(text).text.removesuffix("%").removeprefix("+").strip()
    match = _NUMBER.fullmatch(text.strip("$ ") if text.endswith("$") else text)
    return _value(match) if match else None


def _value(match: re.Match[str]) -> Fraction | None:
    """Return the value of a matched numeral with its sign and scale, or None if it cannot be read."""
    if match["formula"] or len(match[0]) > LONGEST:
        return None
    try:
        value = _magnitude(match)
    except (ValueError, ZeroDivisionError):
        return None
    for scale in re.findall("|".join(_SCALES), (match["scale"] or "").lower()):
        value *= _SCALES[scale]
    value *= _MONEY_SCALES.get(match["money_scale"], 1)
    if abs(value) > 10 ** (2 * LONGEST):  # It has to fit in a float.
        return None
    return -value if "-" in (match["sign"] or match["late_sign"] or "") else value


def _magnitude(match: re.Match[str]) -> Fraction:
    """Return the value of a matched numeral, before its sign and any word such as "million"."""

    def part(name: str, default: str = "0") -> Fraction:
        return Fraction(re.sub(r"[ ,'{}()]", "", match[name] or default))

    if match["over"]:
        return part("units") + part("over") / part("under")
    if match["mixed"]:
        return part("mixed") + part("proper")
    tens, power = int(part("tens")), int(part("power", "1"))
    if max(abs(tens), abs(power)) > LONGEST:
        raise ValueError("too large")
    return part("digits") ** power * Fraction(10) ** tens / part("divisor", "1")
