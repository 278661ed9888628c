"""How an exception of a user's code is described."""

import runpy

import pytest

from equipoise.errors import STUDY_CODE, describe


def test_an_exception_is_placed_in_the_users_own_module_and_not_in_a_library(tmp_path):
    (tmp_path / "helper.py").write_text("import json\n\ndef read():\n    json.loads('')\n")
    (tmp_path / "app.py").write_text("read()\n")
    with pytest.raises(ValueError, match="Expecting value") as caught:
        runpy.run_path(str(tmp_path / "app.py"), runpy.run_path(str(tmp_path / "helper.py")) | {STUDY_CODE: True})
    assert describe(caught.value).endswith("(helper.py, line 4)")
