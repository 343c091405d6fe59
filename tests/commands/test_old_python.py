"""The agent and the roles on a worker whose own Python is 3.8."""

from tests.support.pythons import find_python


def test_up_run_and_images_on_python_3_8(lab, scratch):
    (folder := scratch / "old").mkdir()
    (folder / "python3").symlink_to(find_python("3.8"))
    lab.workers_get(UV_PYTHON_SEARCH_PATH=f"{folder}:{find_python('3.11').parent}")
    lab.configure(setup="true")
    lab.up()
    assert lab.sh('"$TPUVM_SYSTEM_ROOT/bin/python3" -V')[0].startswith("Python 3.8")
    lab("image", "save", "old")
    assert lab("up", "--image", "old", "--json").json["check"]["summary"].startswith("Python 3.11")
