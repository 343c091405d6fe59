"""`check` against real JAX."""


def test_what_the_check_catches(lab):
    lab.configure(type="v4-16", env="jax-0.10")
    assert lab.up("--json").json["check"]["summary"] == "JAX 0.10.2 summed across 8 CPU devices"
    own = lab.worker_home(1) / ".tpuvm"
    activation = own / "activate.sh"
    original = activation.read_text()

    def findings(extra="", *options):
        activation.write_text(original + extra)
        return {(f["id"], f["worker"]): f["message"] for f in lab("check", "--json", *options, code=1).json["findings"]}

    # A worker that declares no platform is taken for a TPU.
    assert "fell back to the CPU" in findings("unset TPUVM_PLATFORM\n")["tpu-device-missing", 1]
    assert "sees 6 devices, not 8" in "".join(findings("export JAX_NUM_CPU_DEVICES=2\n").values())
    assert set(findings("sleep 600\n", "--timeout", "5")) == {("check-timeout", 0), ("check-timeout", 1)}
    next(own.glob("env/lib/*/site-packages/libtpu/libtpu.so")).unlink()
    assert set(findings()) == {("libtpu-missing", 1)}
    assert "libtpu.so" in lab("up", code=1).err
    assert lab("up", "--rebuild", "--json").json["check"]["ok"]


def test_only_a_pods_client_gets_its_variables(lab):
    lab.write("pod.yml", "python: 3.11\nhosts: pod\nclient_variables: {TPU_NAME: '${NODE_ID}', TPU_LOAD_LIBRARY: 0}\n")
    lab.configure(type="v4-16", env="pod.yml")
    lab.up()
    line = "echo $TPUVM_WORKER ${TPU_NAME-} ${TPU_LOAD_LIBRARY-}"
    assert lab.sh(line) == ["0 lab 0"] and lab("run", "--", "true").err == ""
    assert lab.sh(line, "--worker", "all") == ["0", "1"]
    assert lab("ssh", "--", line).out == "0\n"
