"""The families of encoders. A new family is one module here and one entry in `FAMILIES`."""

from xltune.modeling.families.albert import ALBERT
from xltune.modeling.families.bert import BERT
from xltune.modeling.families.distilbert import DISTILBERT
from xltune.modeling.families.electra import ELECTRA
from xltune.modeling.families.modernbert import MODERNBERT
from xltune.modeling.families.mpnet import MPNET
from xltune.modeling.families.roberta import CAMEMBERT, ROBERTA, XLM_ROBERTA
from xltune.modeling.families.xlnet import XLNET

FAMILIES = {
    family.name: family
    for family in (BERT, XLNET, ROBERTA, XLM_ROBERTA, CAMEMBERT, DISTILBERT, MPNET, ELECTRA, ALBERT, MODERNBERT)
}
