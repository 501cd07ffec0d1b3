"""Made-up tables with more columns than a text and a label."""

import random
import string

import pandas as pd

from xltune.runs.plan.data_sources import plan_data
from xltune.runs.texts import Texts
from xltune.settings.parsing import build_settings, parse_flags

_RNG = random.Random(0)
WORDS = ["".join(_RNG.choices(string.ascii_lowercase, k=6)) for _ in range(3000)]
LABELS = ("billing", "login", "shipping")


def sentence(rng, count=12):
    return " ".join(rng.sample(WORDS[100:], count))


def tickets(rows, seed=0):
    """A word of the body gives the label in two rows of three."""
    rng, found = random.Random(seed), []
    for row in range(rows):
        cue = WORDS[row % 3 if rng.random() < 0.5 else rng.randrange(3)]
        found.append({"subject": sentence(rng, 4), "body": f"{sentence(rng)} {cue}", "label": LABELS[row % 3]})
    return pd.DataFrame(found)


def texts_of(**flags):
    return Texts(plan_data(build_settings(parse_flags(flags)), None))
