"""Random patterns, times and intervals must mean what they do in PostgreSQL. TARN_SEED chooses the round."""

import random
from types import SimpleNamespace

from test_against_postgres import SEED, ask

ROUNDS = 200
ATOMS = ["a", "b", "a", "b", "c", ".", "[ab]", "[^a]", "é"]
ASSERTIONS = ["^", "$", r"\y", r"\M"]
QUANTIFIERS = ["*", "+", "?", "*", "+", "?", "*?", "+?", "??", "{2}", "{1,2}", "{0,2}", "{1,2}?", "{1,1}?", "{2,}"]
DATES = [
    *["1999-01-08", "1/8/99", "8 Jan 99", "January 8, 1999", "Jan-08-1999", "1999-Jan-08", "Fri Jan 8 1999"],
    *["19990108", "990108", "1999.008", "J2451187", "1.2.1999", "2024-02-30", "2345-07-01", "13/8/99"],
]
TIMES = ["", "04:05", "04:05:06.789", "4:05pm", "12:05 am", "040506", "T0405", "at 24:00", "05:06.5", "12:00:60"]
ZONES = ["", "", "BC", "AD", "+02", "-0800", "-8:30", "Z", "PST", "MSK", "CST", "America/New_York", "utc+3", "+16"]
COUNTS = ["1", "2", "-3", "+4", "1.5", "-0.25", ".5", "100", "1-2", "-1-11", "1:02", "-1:02:03.5", "02:03.4", "- 1"]
UNITS = ["", "", "year", "mon", "week", "day", "h", "min", "s", "ms", "us", "decade", "c"]
FIELDS = ["", "", "", "year", "month", "day", "hour", "day to minute", "minute to second", "second(0)"]


def pattern(dice, depth):
    def piece():
        if dice.random() < 0.05:
            return dice.choice(ASSERTIONS)
        is_group = depth > 0 and dice.random() < 0.5
        atom = dice.choice(["(", "(", "(", "(?:"]) + pattern(dice, depth - 1) + ")" if is_group else dice.choice(ATOMS)
        return atom + dice.choice(["", dice.choice(QUANTIFIERS)])

    branches = range(dice.choice([1, 1, 1, 2, 2, 3]))
    return "|".join("".join(piece() for _ in range(dice.choice([0, 1, 1, 2, 2, 3]))) for _ in branches)


def matching(dice):
    own = pattern(dice, 2)
    texts = ", ".join("'" + "".join(dice.choices("aabbcé ", k=dice.randint(0, 7))) + "'" for _ in range(10))
    calls = rf"regexp_match(t, '{own}'), regexp_replace(t, '{own}', '<\1,\2>', 'g'), regexp_count(t, '{own}')"
    return f"SELECT t, {calls} FROM unnest(ARRAY[{texts}]) t"


def timestamp(dice):
    return f"SELECT timestamptz '{dice.choice(DATES)} {dice.choice(TIMES)} {dice.choice(ZONES)}'"


def interval(dice):
    terms = " ".join(f"{dice.choice(COUNTS)} {dice.choice(UNITS)}" for _ in range(dice.choice([1, 1, 2, 3])))
    return f"SELECT interval '{terms}' {dice.choice(FIELDS)}"


def test_random_spellings_mean_the_same(db, postgres):
    for write in (matching, timestamp, interval):
        dice, answered = random.Random(SEED), 0
        for _ in range(ROUNDS):
            query = SimpleNamespace(sql=write(dice), zone=dice.choice(["UTC", "Asia/Shanghai", "America/Chicago"]))
            ours, theirs = ask(db, query), ask(postgres, query)
            assert not ours.state.startswith("XX"), f"{query}: {ours}"
            assert (ours.rows, bool(ours.state)) == (theirs.rows, bool(theirs.state)), f"{query}: {ours}, not {theirs}"
            answered += not theirs.state
        assert answered > ROUNDS / 3
