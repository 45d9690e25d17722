import os
from pathlib import Path

import pytest

from lit_bert.errors import UserError
from lit_bert.hub.locate import locate_model
from tests.helpers import ROOT


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets that docs/results.md describes."""
    folder = Path(os.environ.get("LIT_BERT_DATA") or ROOT.parent / "shared/data")
    if not folder.is_dir():
        pytest.skip(f"there are no data sets in {folder}; set LIT_BERT_DATA")
    return folder


@pytest.fixture(scope="session")
def hub():
    def download(name):
        try:
            return locate_model(name)
        except UserError as error:
            pytest.skip(str(error))

    return download
