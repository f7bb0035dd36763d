import json
import shutil
from pathlib import Path

import pytest

from ranwatt_agent.node.meters.rapl import RaplMeter
from ranwatt_common.errors import RanwattError

RANGE_UJ = 262_143_328_850


class Tree:
    """A powercap folder. Each zone is (folder, name, joules at first)."""

    def __init__(self, root, *zones, range_uj=RANGE_UJ):
        self.root, self.now_s, self.folders = root, 0.0, [root / folder for folder, _, _ in zones]
        for folder, (_, name, joules) in zip(self.folders, zones, strict=True):
            folder.mkdir(parents=True)
            (folder / "name").write_text(f"{name}\n")
            (folder / "energy_uj").write_text(f"{round(1e6 * joules)}\n")
            (folder / "max_energy_range_uj").write_text(f"{range_uj}\n")

    def meter(self, **options):
        return RaplMeter(self.root, clock=lambda: self.now_s, **options)

    def draw(self, *watts, seconds=1.0):
        self.now_s += seconds
        for folder, power_w in zip(self.folders, watts, strict=True):
            energy_uj = int((folder / "energy_uj").read_text()) + round(1e6 * power_w * seconds)
            (folder / "energy_uj").write_text(f"{energy_uj % RANGE_UJ}\n")


def test_a_wrap_gives_the_right_energy(tmp_path):
    tree = Tree(tmp_path, ("intel-rapl:0", "package-0", 262_140))
    meter = tree.meter()
    tree.draw(50)
    assert meter.read().power_w == pytest.approx(50)


def test_a_wrap_without_a_range_gives_a_gap(tmp_path):
    tree = Tree(tmp_path, ("intel-rapl:0", "package-0", 262_140), range_uj="")
    meter = tree.meter()
    tree.draw(50)
    assert meter.read() is None
    tree.draw(40)
    assert meter.read().power_w == 40


@pytest.mark.parametrize(
    ("watts", "seconds"), [(-1000, 1), (0, 1), (200, 1400)], ids=["reset", "stuck", "long"]
)
def test_what_cannot_be_right_gives_a_gap(tmp_path, watts, seconds):
    tree = Tree(tmp_path, ("intel-rapl:0", "package-0", 1000))
    meter = tree.meter()
    tree.draw(watts, seconds=seconds)
    assert meter.read() is None


@pytest.mark.parametrize(("second_die_j", "total_w"), [(500.01, 68), (9000, 136)])
def test_a_die_that_mirrors_another_counts_once(tmp_path, second_die_j, total_w):
    tree = Tree(
        tmp_path, ("intel-rapl:0", "package-0-die-0", 500), ("intel-rapl:1", "package-0-die-1", second_die_j)
    )
    meter = tree.meter()
    tree.draw(68, 68)
    assert (meter.read().power_w, len(meter.zones)) == (total_w, total_w / 68)


@pytest.mark.parametrize(("dram", "total_w"), [(True, 52), (False, 50)])
def test_zones_go_by_name_and_none_counts_twice(tmp_path, dram, total_w):
    tree = Tree(
        tmp_path,
        ("intel-rapl:0", "package-0", 1),
        ("intel-rapl:0:0", "core", 1),
        ("intel-rapl:0:1", "dram", 1),
        ("intel-rapl:1", "psys", 1),
        ("intel-rapl:2", "package-1", 1),
        ("intel-rapl-mmio:0", "package-0", 1),
    )
    meter = tree.meter(dram=dram)
    tree.draw(25, 14, 2, 90, 25, 25)
    assert meter.read().power_w == total_w
    assert meter.zones == (["package-0", "dram", "package-1"] if dram else ["package-0", "package-1"])


def sysfs(root):
    """The kernel's own layout: nested zones under devices, and a link to each under class."""
    devices = root / "devices/virtual/powercap"
    tree = Tree(
        devices,
        ("intel-rapl/intel-rapl:0", "package-0", 1),
        ("intel-rapl/intel-rapl:0/intel-rapl:0:0", "dram", 1),
        ("intel-rapl-mmio/intel-rapl-mmio:0", "package-0", 1),
    )
    (root / "class/powercap").mkdir(parents=True)
    for folder in (devices / "intel-rapl", *tree.folders):
        (root / "class/powercap" / folder.name).symlink_to("../.." / folder.relative_to(root))
    return tree


@pytest.mark.parametrize("under", ["", "intel-rapl"])
@pytest.mark.parametrize("root", ["class/powercap", "devices/virtual/powercap"])
def test_every_view_of_the_zones_gives_the_same_power(tmp_path, root, under):
    tree = sysfs(tmp_path)
    meter = RaplMeter(tmp_path / root / under, clock=lambda: tree.now_s)
    tree.draw(80, 20, 80)
    assert (meter.read().power_w, meter.zones) == (100, ["package-0", "dram"])


@pytest.mark.parametrize("hidden", ["intel-rapl", "intel-rapl/intel-rapl:0/intel-rapl:0:0"])
def test_links_whose_targets_a_container_hides_name_the_mount(tmp_path, hidden):
    shutil.rmtree(sysfs(tmp_path).root / hidden)
    with pytest.raises(
        RanwattError, match="not mounted here: mount the host's /sys/devices/virtual/powercap"
    ):
        RaplMeter(tmp_path / "class/powercap")


def test_a_counter_that_is_root_s_alone_stops_the_run_with_the_fix(tmp_path, monkeypatch):
    tree, read_text = Tree(tmp_path, ("intel-rapl:0", "package-0", 1)), Path.read_text

    def as_a_user(path):
        if path.name == "energy_uj":
            raise PermissionError(13, "Permission denied", str(path))
        return read_text(path)

    monkeypatch.setattr(Path, "read_text", as_a_user)
    with pytest.raises(RanwattError, match=r"energy_uj is readable only by root.*udev"):
        tree.meter()


def test_node_exporter_s_tree(tmp_path, shared_data):
    for name, content in json.loads((shared_data / "host/powercap/intel-1socket.json").read_text()).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    assert RaplMeter(tmp_path).zones == ["package-0"]


@pytest.mark.parametrize(("watts", "total_w"), [((60, 0, 55), 115), ((60, 5, 0), None)])
def test_a_still_package_gives_no_reading_and_a_still_dram_zone_does(tmp_path, watts, total_w):
    zones = ("intel-rapl:0", "package-0", 1), ("intel-rapl:0:0", "dram", 1), ("intel-rapl:1", "package-1", 1)
    tree = Tree(tmp_path, *zones)
    meter = tree.meter()
    tree.draw(*watts)
    assert getattr(meter.read(), "power_w", None) == total_w
