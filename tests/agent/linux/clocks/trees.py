from ranwatt_agent.linux.machine import CPU_DIR, parse_cpus
from ranwatt_sim.host.cpufreq import SimulatedClocks, install

REAL = ["adl0", "bdwup0", "cfl-u", "gnr0", "icx2s3", "icxd0", "rome0", "rpl0", "turin0"]


def real_host(shared_data, name, root):
    """The trees lack most of the topology. Each CPU is put in package 0, and is its own core."""
    lines = (shared_data / "host/cpufreq" / f"{name}.txt").read_text().splitlines()
    files = {
        p.lstrip("/"): value for _, p, value in (line.split("|", 2) for line in lines) if "cpuidle" not in p
    }
    for cpu in sorted(parse_cpus(files[f"{CPU_DIR}/online"]))[:16]:
        files[f"{CPU_DIR}/cpu{cpu}/topology/physical_package_id"] = 0
        files[f"{CPU_DIR}/cpu{cpu}/topology/thread_siblings_list"] = cpu
    install(root, files)
    return SimulatedClocks(root)


def settings(host):
    """Every limit and governor, once the kernel has caught up."""
    names = ("scaling_m*_freq", "scaling_governor", "m??_freq_khz")
    paths = [str(path.relative_to(host.root)) for name in names for path in (host.root / "sys").rglob(name)]
    return {path: [host.read(path) for _ in range(host.lag_reads + 1)][-1] for path in paths}
