# ruff: noqa: RUF001
"""Which words are units, and whether two spellings name the same one. Pint loads only when two differ."""

import math
import re
from collections import Counter
from functools import cache, lru_cache
from typing import Any

from rewardline._pipeline.answers.scripts import UNSPACED, WORD

# Pint cannot tell a unit from variables: to it `ab` is an attobarn.
EVERYDAY_SYMBOL = re.compile("(?i:[cdkm]m|[km]g|ml|ft|yd|mi|lb|oz|hr|sq|cu|cc|[ap]m)|Hz|k[JWNV]|Pa|[kMm]?Ω")
_SYMBOL = re.compile(
    "[nμmcdkMG]?(?:[mgsAKNJWVFCLlΩ]|mol|Hz|Pa|eV|Wh|cal)|[μm]?[TH]|[kKMGT]i?B|[kMG]bps|pF|hPa|[hÅ]|"
    r"mph|kph|kmh|rpm|atm|bar|psi|dB|[ap]\.m"
)
_NAMES = {
    "mm": r"millim[eè]t(?:er|re)s?|milímetros?|мм|миллиметр\w*|毫米|ミリ(?:メートル)?|밀리미터",
    "cm": r"[cz]entim[eè]t(?:er|re)s?|centímetros?|см|сантиметр\w*|厘米|公分|センチ(?:メートル)?|센티미터",
    "dm": "decimet(?:er|re)s?|дм|分米",
    "km": r"kilom[eè]t(?:er|re)s?|kilómetros?|км|километр\w*|千米|公里|キロメートル|킬로미터",
    "m": r"m[eè]t(?:er|re)[sn]?|metros?|м|метр\w*|米|メートル|미터",
    "inch": "in|inch(?:es)?|英寸",
    "ft": "foot|feet|英尺",
    "yd": "yards?",
    "mi": "miles?|英里",
    "mg": "milligrams?|мг|毫克",
    "kg": r"kilogram(?:s|m|mes?|os?)?|кг|килограмм\w*|千克|公斤|キログラム|킬로그램",
    "g": r"gram(?:s|m|mes?|os?)?|г|грамм\w*|克|グラム|그램",
    "lb": "lbs|pounds?|磅",
    "oz": "ounces?",
    "ml": "millilit(?:er|re)s?|мл|毫升",
    "l": r"lit(?:er|re|ro)s?|л|литр\w*|升|リットル|리터",
    "s": r"secs?|seconde?s?|sekunden?|segundos?|с|секунд\w*|秒钟?|초",
    "min": r"mins|minut(?:e[sn]?|os?)|мин|минут\w*|分钟|分間?|분",
    "h": "hrs?|hours?|stunden?|heures?|horas?|ч|час(?:а|ов)?|小时|時間|시간",
    "day": "days|tagen?|jours?|días?|день|дн(?:я|ей)|天|日間?|일",
    "week": "weeks",
    "month": "months",
    "year": "years",
    "kW": "квт|千瓦",
    "W": "вт|瓦特?",
    "J": "дж|焦耳?",
    "N": "н|牛顿",
    "ohm": "ом|欧姆",
    "deg": r"degrees?|grad|grados?|degrés?|градус\w*|度|도",
    "rad": "radians?",
    "dollar": r"dollars|usd|dólar(?:es)?|доллар\w*|美元|ドル|달러",
    "euro": "euros|eur|евро|欧元|ユーロ|유로",
    "cent": "cents|美分",
}
_NAME = re.compile("|".join(f"(?P<{unit}>{unit}|{names})" for unit, names in _NAMES.items()), re.I)
_MONEY = {"dollar", "euro", "cent"}
_POWER_BEFORE = {
    "square": 2,
    "sq": 2,
    "平方": 2,
    "제곱": 2,
    "кв": 2,
    "cubic": 3,
    "cu": 3,
    "立方": 3,
    "куб": 3,
}
_POWER_AFTER = {"squared": 2, "cubed": 3, "cuadrados": 2, "carrés": 2, "cúbicos": 3, "cubes": 3}
_PER = ("/", "per", "每", "毎", "pro", "par", "por")
_TOKEN = re.compile(rf"(/|平方|立方|제곱|[每毎]|base\d+|[a-zA-Z]*[μΩ][a-zA-Z]*|{WORD})(?: ?\^\{{(-?\d)\}})?")
_REWRITES = {
    r"\\cdot|\.|[ぁ-ゟ]+$|입니다|이다": "",  # Japanese and Korean end a sentence on the unit
    "(?<=.)(?=[每毎])": " ",
    "mph": "mi/h",
    "kph|kmh": "km/h",
    r"^deg ?C\b|(?i:(?:degrees? )?celsius)|摄氏度": "deg celsius",
    r"^deg ?F\b|(?i:(?:degrees? )?fahrenheit)|华氏度": "deg fahrenheit",
    r"(?i:\b([ap])m\b)": r"\1_m",
}


def is_unit(word: str) -> bool:
    return any(names.fullmatch(word) for names in (_NAME, _SYMBOL, EVERYDAY_SYMBOL))


def unit_name(word: str) -> str | None:
    return _unit_named(word, ask_pint=False)


@lru_cache(maxsize=1024)
def same_unit(one: str, other: str) -> bool:
    """Units must be equal, with no conversion. Of other words, one side may have more than the other."""
    if not one or not other or one == other:
        return True
    (units, nouns), (other_units, other_nouns) = _read(one), _read(other)
    if units != other_units or not _same_nouns(nouns, other_nouns):
        (units, nouns), (other_units, other_nouns) = _read(one, ask_pint=True), _read(other, ask_pint=True)
    if not _same_nouns(nouns, other_nouns):
        return False
    if units and other_units:
        return units == other_units or _same_size(units, other_units)
    # `5 N` is not `5 apples`, but a sum of money may be called anything.
    return bool(nouns and other_nouns) or (units | other_units).keys() <= _MONEY


def _read(text: str, *, ask_pint: bool = False) -> tuple[dict[str, int], list[str]]:
    """The exponent of each unit, and the other words."""
    for pattern, replacement in _REWRITES.items():
        text = re.sub(pattern, replacement, text)
    units: Counter[str] = Counter()
    nouns, sign, power, name = [], 1, 1, None
    for word, exponent in _TOKEN.findall(text.replace("_m", "mtime")):
        if word in _PER:
            sign = -1
        elif word in _POWER_BEFORE:
            power = _POWER_BEFORE[word]
        elif word in _POWER_AFTER and name:
            units[name] += sign * (_POWER_AFTER[word] - 1)
        elif name := _unit_named(word, ask_pint=ask_pint):
            units[name] += sign * power * int(exponent or 1)
            power = 1
        else:
            nouns.append(word.lower())
    is_money = bool(units.keys() & _MONEY)  # `$18 per day` answers `$18`
    return {name: count for name, count in units.items() if count > 0 or (count and not is_money)}, nouns


def _unit_named(word: str, *, ask_pint: bool) -> str | None:
    if _SYMBOL.fullmatch(word):
        return word.replace("KB", "kB").replace("L", "l")
    if known := (_NAME.match if re.match(f"[{UNSPACED}]", word) else _NAME.fullmatch)(word):
        return known.lastgroup
    is_scale = word in ("celsius", "fahrenheit")
    names = ask_pint and not is_scale and (len(word) > 3 or word in ("cc", "bit", "amp", "ton"))
    return word.lower() if names and _registry().parse_unit_name(word.lower()) else None


def _same_nouns(some: list[str], others: list[str]) -> bool:
    fewer, more = sorted((some, others), key=len)
    return all(any(_same_stem(noun, other) for other in more) for noun in fewer)


def _same_stem(one: str, other: str) -> bool:
    """`apple` and `apples`, `рубля` and `рублей`, or `个` and `个苹果`; not `north` and `northeast`."""
    short, long = sorted((one, other), key=len)
    if re.match(f"[{UNSPACED}]", one):
        return long.startswith(short)
    stem = max(len(short) - 1, len(long) - 3, 3)
    return one == other or (one.isalpha() and one[:stem] == other[:stem])


def _same_size(one: dict[str, int], other: dict[str, int]) -> bool:
    """`J` and `N m`, or `mL` and `cm^3`."""
    from pint import PintError

    if (one | other).keys() & _MONEY:
        return False
    try:
        (size, base), (other_size, other_base) = (
            _registry().get_root_units(" * ".join(f"{name} ** {power}" for name, power in units.items()))
            for units in (one, other)
        )
    except PintError:  # such as a product of decibels
        return False
    return bool(size and other_size and base == other_base and math.isclose(size, other_size))


@cache
def _registry() -> Any:
    from pint import UnitRegistry  # takes half a second

    return UnitRegistry()
