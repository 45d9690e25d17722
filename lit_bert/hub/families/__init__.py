"""The supported model types."""

from dataclasses import fields

from lit_bert.hub.families.bert import (
    ALBERT,
    BERT,
    CAMEMBERT,
    DISTILBERT,
    ELECTRA,
    ERNIE,
    MPNET,
    NEZHA,
    ROBERTA,
    XLM_ROBERTA,
)
from lit_bert.hub.families.deberta import DEBERTA
from lit_bert.hub.families.family import TASK_CLASSES, Family
from lit_bert.hub.families.gpt import GPT, GPT2, GPT2_ML
from lit_bert.hub.families.rotary import GTE, MODERNBERT, NOMIC_BERT, ROFORMER
from lit_bert.model.architecture import Architecture

__all__ = [
    "ALBERT",
    "BERT",
    "ELECTRA",
    "FAMILIES",
    "GPT2_ML",
    "GTE",
    "NEZHA",
    "OWN",
    "TASK_CLASSES",
    "Family",
]

# This type saves architectures that no other type can represent, under our own names.
OWN = Family(
    model_type="lit_bert",
    classes={"base": "LitBertModel"},
    keys={field.name: field.name for field in fields(Architecture) if field.name != "model_type"},
)

# An architecture that its own type cannot represent is saved as the first of these that can.
_IN_ORDER = (
    *(BERT, ROBERTA, XLM_ROBERTA, DISTILBERT, ALBERT, ERNIE, NEZHA, CAMEMBERT, ELECTRA),
    *(ROFORMER, MODERNBERT, NOMIC_BERT, GTE, MPNET, DEBERTA),
    *(GPT, GPT2, GPT2_ML, OWN),
)
FAMILIES = {family.model_type: family for family in _IN_ORDER}
