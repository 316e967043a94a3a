import pytest

from jaxbandit.simulation import hardware


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/job/step",
            {
                "job/memory.max": "9000",
                "job/memory.current": "5000",
                "job/memory.stat": "anon 4000\nactive_file 300\ninactive_file 700",
                "job/step/memory.max": "max",
                "job/step/memory.current": "5000",
            },
        ),
        (
            "5:cpu:/\n4:memory:/docker/not-mounted",
            {
                "memory/memory.limit_in_bytes": "9000",
                "memory/memory.usage_in_bytes": "5000",
                "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 1000",
            },
        ),
    ],
    ids=["version 2", "version 1"],
)
def test_a_containers_limit_counts_and_its_file_cache_does_not(tmp_path, monkeypatch, own, files):
    for name, text in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(hardware, "_CGROUPS", tmp_path)
    monkeypatch.setattr(hardware, "_OWN_CGROUPS", tmp_path / "own")
    assert hardware.host_memory() == 0.8 * (9000 - 5000 + 1000)
    monkeypatch.setattr(hardware, "_OWN_CGROUPS", tmp_path / "absent")
    assert hardware.host_memory() > 10**6
