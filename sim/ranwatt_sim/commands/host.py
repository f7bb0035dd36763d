"""``ranwatt-sim host``: the agent's own commands, on the simulated host."""

from pathlib import Path
from typing import Annotated

import typer

from ranwatt_agent.commands import host
from ranwatt_agent.commands.profiler import collect, share

app = typer.Typer(no_args_is_help=True)


@app.callback()
def _host(
    context: typer.Context,
    folder: Annotated[
        Path, typer.Option("--dir", metavar="DIR", help="Where the simulated kernel keeps its files.")
    ] = Path("ranwatt-simulated-host"),
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Seed of the synthetic counts.")] = 0,
) -> None:
    """Profile a synthetic workload on a simulated server.

    The server has CAT, MBA, MemGuard and cpufreq. No command is really run, and nothing on this machine is
    allocated.
    """

    def connect() -> object:
        from ranwatt_sim.host.server import simulated_host

        return simulated_host(folder, seed=seed)

    context.obj = connect


for command in (collect.campaign, share.share, host.doctor, host.restore):
    app.command()(command)


@app.command()
def truth(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A campaign file.")],
    deadline: Annotated[
        float, typer.Option(metavar="SECONDS", min=1e-9, help="The time that one control cycle may take.")
    ],
) -> None:
    """Print each allocation's true chance of meeting a deadline.

    It is the chance on the hardest input, from the simulation's own equations. The output is CSV.
    """
    import csv
    import sys
    import tempfile

    from ranwatt_agent.profiler.allocation.allocator import plan_writes
    from ranwatt_agent.profiler.campaign.file import read_campaign
    from ranwatt_agent.profiler.campaign.labels import spelled_label
    from ranwatt_common.tables.reader import as_text
    from ranwatt_sim.host.hardware import Hardware
    from ranwatt_sim.host.kernel import SimulatedKernel
    from ranwatt_sim.host.server import promised
    from ranwatt_sim.host.workload import Workload

    campaign = read_campaign(file)
    searched = campaign.search.candidates if campaign.search else []
    allocations = campaign.all_allocations() | {spelled_label(each): each for each in searched}
    with tempfile.TemporaryDirectory() as folder:  # What this host cannot grant has no true answer.
        kernel = SimulatedKernel(Path(folder), Hardware())
        for allocation in allocations.values():
            plan_writes(kernel, allocation)
    workloads = {Workload.of(context.command) for context in campaign.contexts()}
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["allocation", "chance_on_time"])
    for name, allocation in sorted(allocations.items(), key=lambda item: item[1].size):
        resources = promised(allocation, Hardware(), len(campaign.corunners))
        writer.writerow(
            [as_text(name), f"{min(w.chance_on_time(resources, deadline) for w in workloads):.6f}"]
        )
