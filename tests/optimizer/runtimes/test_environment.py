from importlib import metadata

import onnxruntime

from fusewright.optimizer.runtimes import environment


def test_the_cpu_is_named_with_its_int8_features(tmp_path, monkeypatch):
    info = tmp_path / "cpuinfo"
    info.write_text("model name\t: Some CPU \nflags\t: sse avx2 avx512_vnni avx512fp16\n")
    monkeypatch.setattr(environment, "_CPU_INFO", info)
    described = environment.describe_environment(threads=3)
    assert described.cpu == "Some CPU (avx2, avx512_vnni)"
    assert (described.threads, described.onnxruntime) == (3, onnxruntime.__version__)


def test_without_proc_the_architecture_stands_in(tmp_path, monkeypatch):
    monkeypatch.setattr(environment, "_CPU_INFO", tmp_path / "missing")
    monkeypatch.setattr(environment.platform, "processor", lambda: "")
    assert environment.describe_environment(1).cpu == environment.platform.machine()


def test_the_runtime_may_come_from_a_package_of_another_name(monkeypatch):
    def version(name):
        return metadata.version("not-installed" if name == "onnxruntime" else name)

    monkeypatch.setattr(environment, "version", version)
    assert environment.describe_environment(1).onnxruntime == onnxruntime.__version__
