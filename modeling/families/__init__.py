"""The families of encoders. A new family is one module here and one entry in `FAMILIES`."""

from modeling.families.albert import ALBERT
from modeling.families.bert import BERT
from modeling.families.distilbert import DISTILBERT
from modeling.families.electra import ELECTRA
from modeling.families.modernbert import MODERNBERT
from modeling.families.mpnet import MPNET
from modeling.families.roberta import CAMEMBERT, ROBERTA, XLM_ROBERTA
from modeling.families.xlnet import XLNET

FAMILIES = {
    family.name: family
    for family in (BERT, XLNET, ROBERTA, XLM_ROBERTA, CAMEMBERT, DISTILBERT, MPNET, ELECTRA, ALBERT, MODERNBERT)
}
