import pytest

import l21
from l21.study.workspace import Workspace


def stage(folder, recipe, overwrite=False, make=None):
    with Workspace.open(folder, overwrite) as workspace:
        return workspace.stage("file", recipe, make or (lambda path: path.write_text(recipe))).read_text()


def test_a_stage_is_redone_only_when_its_recipe_changes(tmp_path):
    assert stage(tmp_path, "first") == "first"
    assert stage(tmp_path, "first", make=pytest.fail) == "first"
    assert stage(tmp_path, "second") == "second"


@pytest.mark.parametrize("ours_first", [False, True])
def test_a_users_file_is_replaced_only_when_told(tmp_path, ours_first):
    if ours_first:
        stage(tmp_path, "ours")
    (tmp_path / "file").write_text("the user's")
    with pytest.raises(l21.InputError, match="--overwrite"):
        stage(tmp_path, "ours")
    assert (tmp_path / "file").read_text() == "the user's"
    assert stage(tmp_path, "ours", overwrite=True) == "ours"


def test_an_interrupted_stage_is_redone(tmp_path):
    def interrupted(path):
        path.write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        stage(tmp_path, "whole", make=interrupted)
    assert not list(tmp_path.glob("file*"))
    assert stage(tmp_path, "whole") == "whole"


def test_two_runs_cannot_share_a_folder(tmp_path):
    with Workspace.open(tmp_path, False), pytest.raises(l21.InputError, match="another l21 run"):
        stage(tmp_path, "second")


def test_a_new_report_removes_only_the_old_reports_own_figures(tmp_path):
    for names in (["a.pdf", "b.pdf", "c.pdf"], ["a.pdf"]):
        for name in names:
            (tmp_path / name).write_text("drawn")
        with Workspace.open(tmp_path / "out", False) as workspace:
            workspace.adopt([tmp_path / name for name in names])
        (tmp_path / "out" / "c.pdf").write_text("annotated")
    assert sorted(path.name for path in (tmp_path / "out").glob("*.pdf")) == ["a.pdf", "c.pdf"]
