"""Dates as people and spreadsheets write them. One is read to the minute, since a spreadsheet may drop the seconds."""

import contextlib
import datetime
import functools
import re
import unicodedata

MINUTES_A_DAY = 24 * 60
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_TIME = re.compile(
    r"[t ,]+(?:at )?(\d\d?):(\d\d)(?::\d\d(?:[.,]\d+)?)? ?([ap]m)? ?(?:z|utc|gmt)? ?(?:([+-])(\d\d):?(\d\d)?)?(?= |$)"
)
_NAME = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?", r"(?P<year>\d\d(?:\d\d)?)"
_SURE = [
    re.compile(r"(?P<year>\d{4})[-/.年] ?(?P<month>\d\d?)[-/.月] ?(?P<day>\d\d?)[日.]?"),
    re.compile(r"(?P<year>(?:19|20)\d\d)-(?P<month>\d\d)(?P<day>)"),
    re.compile(rf"{_DAY}[- /]?{_NAME}[- ,/]*{_YEAR}"),
    re.compile(rf"{_NAME} {_DAY},? {_YEAR}"),
]
_EITHER = re.compile(rf"(\d\d?)([-/.]) ?(\d\d?)\2 ?{_YEAR}")
_EPOCH, _SERIAL_OF_EPOCH = datetime.datetime(1970, 1, 1), 25_569


@functools.lru_cache(maxsize=4096)
def readings(value: str) -> dict[bool, float]:
    """The minutes since 1970 if the day comes first (True), and if the month does (False). Empty if it is no date."""
    text = _WEEKDAY.sub("", " ".join(unicodedata.normalize("NFKC", value[:80]).lower().split()))
    minutes = 0
    if time := _TIME.search(text):
        hour, minute, half, sign, zone_hours, zone_minutes = time.groups()
        minutes = 60 * (int(hour) % 12 + 12 * (half == "pm") if half else int(hour)) + int(minute)
        minutes -= int(f"{sign}1") * (60 * int(zone_hours) + int(zone_minutes or 0)) if sign else 0
        text = text[: time.start()] + text[time.end() :]
    days: dict[bool, tuple[str, str, str]] = {}
    if sure := next(filter(None, (form.fullmatch(text) for form in _SURE)), None):
        days = dict.fromkeys((True, False), (sure["year"], sure["month"], sure["day"] or "1"))
    elif either := _EITHER.fullmatch(text):
        days = {True: (either["year"], either[3], either[1]), False: (either["year"], either[1], either[3])}
    found = {}
    for is_day_first, (year, month, day) in days.items():
        century = 0 if len(year) == 4 else 2000 if int(year) < 50 else 1900
        number = _MONTHS.index(month) + 1 if month in _MONTHS else int(month)
        with contextlib.suppress(ValueError):  # there is no such day
            since = datetime.datetime(century + int(year), number, int(day)) - _EPOCH
            found[is_day_first] = float(since.days * MINUTES_A_DAY + minutes)
    return found


def of_serial(value: str) -> float | None:
    """A spreadsheet's count of days, for a date from 1954 to 2091, as minutes since 1970."""
    if not re.fullmatch(r"[2-6]\d{4}([.,]\d+)?", value):
        return None
    return float(round((float(value.replace(",", ".")) - _SERIAL_OF_EPOCH) * MINUTES_A_DAY * 60) // 60)


def written(minutes: float) -> str:
    return (_EPOCH + datetime.timedelta(minutes=minutes)).isoformat(" ", "minutes").removesuffix(" 00:00")
