"""A pod that one client drives, as with TensorFlow."""

import pytest

pytestmark = pytest.mark.usefixtures("quick")


def test_only_a_pods_client_gets_its_variables(lab):
    lab.write("pod.yml", "python: 3.11\nhosts: pod\nclient_variables: {TPU_NAME: '${NODE_ID}', TPU_LOAD_LIBRARY: 0}\n")
    lab.configure(type="v4-16", env="pod.yml")
    lab.up()
    line = "echo $TPUVM_WORKER ${TPU_NAME-} ${TPU_LOAD_LIBRARY-}"
    assert lab.sh(line) == ["0 lab 0"] and lab("run", "--", "true").err == ""
    assert lab.sh(line, "--worker", "all") == ["0", "1"]
    assert lab("ssh", "--", line).out == "0\n"


def test_a_tensorflow_pod_is_refused_several_slices(lab):
    lab.configure(type="v4-16", env="tf-2.18", slices=2)
    assert "TensorFlow drives only one" in lab.up(code=2).err and lab.mutations() == []
