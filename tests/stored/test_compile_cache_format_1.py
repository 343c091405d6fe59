"""What a worker keeps of its compile cache."""

from pathlib import Path

from provision.agent.compile_cache import read_settings


def test_it_opens_whole():
    settings = read_settings(str(Path(__file__).with_name("compile-cache-1") / "compile-cache.json"))
    assert (settings["framework"], settings["enabled"], settings["obstacle"]) == ("jax", True, "")
    assert settings["variables"]["JAX_COMPILATION_CACHE_DIR"] == settings["path"] == "gs://runs/cache"
