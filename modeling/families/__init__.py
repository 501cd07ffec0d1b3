"""The families of encoders. A new family is one module here and one entry in `FAMILIES`."""

from modeling.families.bert import BERT
from modeling.families.xlnet import XLNET

FAMILIES = {family.name: family for family in (BERT, XLNET)}
