# ruff: noqa: RUF001
"""The words that tell prose from maths, and an answer from a guess. Each cue lists its languages."""

import re
from string import ascii_lowercase

from rewardline._pipeline.answers.scripts import ALPHABETS, UNSPACED


def any_of(words: str, unspaced: str = "(?!)") -> str:
    """A pattern for whole `words` in any case, or for `unspaced` anywhere in a run of CJK or Thai."""
    return rf"(?:(?<![{ALPHABETS}])(?i:{words})(?![{ALPHABETS}])|{unspaced})"


FUNCTIONS = "arcsin|arccos|arctan|sinh|cosh|tanh|sin|cos|tan|cot|sec|csc|log|ln|exp|sqrt"

_SMALL_NUMBERS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty"
)
_TENS = "thirty forty fifty sixty seventy eighty ninety"
NUMBER_WORDS = {word: value for value, word in enumerate(_SMALL_NUMBERS.split())} | {
    word: 10 * tens for tens, word in enumerate(_TENS.split(), start=3)
}
NUMBER_WORDS |= {
    f"{tens}-{ones}": NUMBER_WORDS[tens] + NUMBER_WORDS[ones]
    for tens in ["twenty", *_TENS.split()]
    for ones in _SMALL_NUMBERS.split()[1:10]
}
_HANZI = ["", *"一二三四五六七八九"]
NUMBER_WORDS |= {
    (_HANZI[tens] if tens > 1 else "") + "十" * bool(tens) + _HANZI[ones] or "零": 10 * tens + ones
    for tens in range(10)
    for ones in range(10)
}
# Largest first, since 千万 starts with 千.
SCALES = {
    10**12: any_of("trillions?", "万亿"),
    10**9: any_of(r"billions?|milliard(?:s|en?)?|mil millones|миллиард\w{0,2}|млрд", "十亿"),
    10**8: "[亿億억]",
    10**7: "千[万萬]|천만",
    10**6: any_of(
        r"million(?:s|en)?|mio|mill[oó]n(?:es)?|milh(?:ão|ões)|миллион\w{0,2}|млн", "百[万萬]|백만"
    ),
    10**4: "[万萬]|만(?!큼)",
    10**3: any_of(r"thousands?|tausend|mille|mil|тыс(?:яч\w?)?", "千(?![米克瓦焦卡帕伏赫欧牛])|천"),
    100: any_of("hundreds?", "百(?!分)"),
    12: any_of("dozen"),
}

ANSWER_WORDS = (
    "answer|antwort|réponse|respuesta|resposta|risposta|antwoord|odpowiedź|cevap|jawaban|jawabannya|jibu|"
    "đáp án|ответ|відповідь|الجواب|الإجابة|उत्तर|উত্তর"
)
ANSWER = any_of(ANSWER_WORDS, "答案|(?<![解回问作])答え?|正解|[故应]选|정답|(?<![가-힣])답|คำตอบ")
IS = any_of(
    "is|(?:would|should|must|will) be|ist|lautet|est|es|é|è|adalah|là|равен|है",
    "(?:应该?|就)?[是为為选]|は|은|คือ",
)
FINAL = any_of(r"finale?|finally|endgültige|окончательный|итоговый", "最终|最終的?な?|最后的?|최종")
CORRECT = any_of("correct[ae]|correta")  # stands between ANSWER and IS
OR = any_of(
    r"or|oder|ou|oppure|lub|veya|atau|hoặc|или|либо|або|أو|या|o(?= (?:[-\d$\\(]|(?-i:[A-J])\b|[a-z] ?=))",
    r"或者?是?|还是|または|又は|あるいは|もしくは|또는|혹은|아니면|หรือ|(?<=[\dA-J] )(?:か|이?나)(?= [\dA-J])",
)
AND = any_of(
    r"and|und|et|и|y(?<=[\d)}A-J] y)(?= (?:\d|(?-i:[A-J])\b|[a-z] ?=))",
    rf"(?<![{UNSPACED}])(?:[和与及と와과및]|以及|および)(?![{UNSPACED}])",
)
UP_TO = any_of("to|bis|à|hasta|до", "[到至]|から|에서")
IF = any_of("if|whether|suppose|unless|wenn|falls|si|если", "如果|假设|若|もし|만약")
CASE = any_of("case|candidate|possibility|fall|cas|caso|случай", "情况|場合|경우")
SO = any_of(
    "so|thus|therefore|hence|total|altogether|also(?= (?:ist|sind))|daher|somit|donc|ainsi|"
    "tanto|entonces|portanto|quindi|итак|итого|значит|следовательно|поэтому|образом",
    "所以|因此|综上|于是|故|一共|总共|したがって|よって|ゆえに|따라서|그러므로",
)
BECAUSE = any_of(
    "because|since|weil|denn|parce|puisque|porque|ya que|pues|perché|потому|так как|поскольку",
    "因为|由于|其中|なぜなら|왜냐하면",
)
MINUS = any_of("negative|minus|moins|menos|минус", "[负負]|マイナス|마이너스")
PERCENT = any_of(r"percent|per cent|prozent|pour ?cent|por cien?to|процент\w{0,2}", "パーセント|퍼센트")
HEDGE = re.compile(
    f"{OR}|"
    + any_of(
        "either|maybe|perhaps|possibly|alternatively|otherwise|might|could|may be|one of|entweder|vielleicht|"
        "könnte|sonst|peut-être|sinon|quizás?|tal vez|podría|talvez|forse|возможно|может быть|иначе",
        "可能[是为]|也许|或许|否则|かもしれ|아마",
    )
)
CORRECTION = re.compile(
    any_of(
        "(?:no|non|nein|нет)(?= ?[-,.!:;—])|wait|actually|rather|instead|wrong|mistake|error|corrections?|"
        r"corrected|sorry|oops|forgot|dropped|missed|re-?check\w*|falsch|fehler|warte|faux|erreur|attendez|"
        "espera|perdón|ошибка|стоп",
        "不对|错|等等|更正|纠正|重新|应该是|いや|間違|訂正|아니(?!면)|잠깐|틀렸",
    )
)
DENIAL = re.compile(
    any_of("not|never|cannot|unable|impossible|neither|wrong|incorrect|except") + r"|n['\u2019]t\b"
)
# Other languages negate next to the value, before it or after it.
DENIED_BEFORE = re.compile(
    any_of(
        r"nicht|keine?|pas|no (?:es|son|puede ser)|não é|non è|не(?: рав\w+| явля\w+| может быть)?",
        "不(?:可?能|会|应该?)?(?:是|为|等于|选)|并非|排除",
    )
    + r" *(?:gleich |égale? à |igual a )?$"
)
DENIED_AFTER = re.compile(
    any_of(
        "is (?:not|wrong|incorrect)|ist (?:falsch|nicht)|(?:est|es) (?:faux|incorrect[oa]?)|неверн[оы]й?",
        rf"[{UNSPACED}]{{0,3}} ?(?:では(?:な|ありま)|じゃな|は間違|아[니닙](?!면)|不对|不正确|错误|是错)",
    )
)
# Next to a number, these make it a bound or an operand.
QUALIFIER_BEFORE = re.compile(
    any_of(
        "than|between|is at (?:least|most)|(?:root|half|square|cube) of|twice|"
        "(?:mehr|weniger|größer|kleiner) als|ist (?:mindestens|höchstens)|"
        "(?:plus|moins|más|menos|mayor|menor) (?:de|que)|est au (?:moins|plus)|"
        "(?:supérieure?|inférieure?) à|es al menos|(?:больше|меньше|более|менее)(?:,? чем)?|корень из",
        "[大小多少高低]于|超过|不到|根号|答案至[少多][是为]?|[是为]至[少多]",
    )
    + " $"
)
QUALIFIER_AFTER = re.compile(
    any_of(
        "and (?:a|one|two|three)[ -](?:half|third|quarter|fourth)s?|y medi[oa]|et demie?|с половиной|"
        "в квадрате|al cuadrado|au carré|o más|o menos",
        rf"[{UNSPACED}]{{0,2}} ?(?:以[上下内]|未満|より|的[平立]方|的[一倒相]|"
        r"の \d 乗|이상|이하|미만|보다)|[个個]?[多半]",
    )
)
WITHDRAWAL = re.compile(
    r"[^\w]{0,12}(?:(?:no|but|wait|hmm|actually|oops)\W{1,4}){0,3}"
    r"(?:(?:(?:that|this|which|it)(?: answer)?(?: is| was|['\u2019]s)|is) "
    r"(?:wrong|incorrect|not (?:right|correct|the answer))|I made (?:a mistake|an error)|scratch that)"
    r"|[^\w]{0,12}(?:no,? wait\b|wait,? no\b|(?:nein, )?das ist falsch|(?:non, )?c['\u2019]est faux|"
    r"(?:no, )?eso es incorrecto|(?:нет, )?это неверно|(?:等等, )?(?:这?不对|这是错|我算错))",
    re.I,
)
COURTESY = re.compile(
    any_of(
        "hope (?:this|that|it) helps|let me know|would you like|do you want|feel free|good luck|happy to|"
        "if you (?:have|need)|ich hoffe|j['\u2019]espère|n['\u2019]hésite[sz]|espero que|надеюсь",
        "希望[这对能以我]|[如若]果?[你您]?还?有.{0,4}[问疑]|请随时|お役に立|도움이 되",
    )
)
CALCULATION = re.compile(r"\d ?(?:[-+*/×÷]|\\(?:times|cdot|div)) ?\d[^=]{0,40}=")
VERDICT = re.compile(r"(?:yes|no|true|false)(?=[,;]| because)", re.I)
# Signs of a language that writes 1.234,5 for 1,234.5.
DECIMAL_COMMA = re.compile(
    "[а-яё]{3}|¿|"
    + any_of(r"ist|sind|und|wie ?viele?|est|sont|combien|réponse|respuesta|cuánt\w+|tanto|quant[oa]s")
)

_OPPOSITES = [
    tuple(re.compile(any_of(side, unspaced)) for side, unspaced in pair)
    for pair in [
        (
            (r"increas\w+|gain\w*|profit|rise|more|up|above", "增|盈|上[涨升]"),
            (r"decreas\w+|los[st]\w*|drop|less|fewer|down|below", "减|亏|下[跌降]"),
        ),
        (("east", "东"), ("west", "西")),
        (("north", "北"), ("south", "南")),
        (("clockwise", "顺时针"), ("(?:counter|anti)-?clockwise", "逆时针")),
    ]
]
_SHORT_WORD = re.compile(
    "an|as|at|be|by|do|go|he|if|in|is|it|me|my|no|of|on|or|so|to|up|us|we|"
    "el|en|er|es|et|il|la|le|ne|ou|se|si|su|um|un|zu"
)
_MATHS_WORD = re.compile(f"{FUNCTIONS}|inf|infinity|mod")


def are_opposed(one: str, other: str) -> bool:
    """Whether they point opposite ways, as `$40 profit` and `a loss of $40` do."""
    for sides in _OPPOSITES:
        ours = {side for side in sides if side.search(one)}
        theirs = ours and {side for side in sides if side.search(other)}
        if theirs and not ours & theirs:
            return True
    return False


def is_prose(word: str) -> bool:
    """False for what may be a product of variables (`xy`, `abc`), a figure (`ABD`) or a function."""
    lowered = word.lower()
    if not word.isascii():
        return re.search(f"(?![a-zA-Z])[{ALPHABETS}{UNSPACED}]", word) is not None or is_prose(
            word.encode("ascii", "ignore").decode()
        )
    if word.isupper() and len(word) <= 4 and word not in ("OR", "AND", "IS", "THE", "NOT"):
        return False
    if len(word) <= 2:
        return _SHORT_WORD.fullmatch(lowered) is not None
    if lowered in ascii_lowercase or _MATHS_WORD.fullmatch(lowered):
        return False
    return re.search("[aeiou]|[^x]y", lowered) is not None
