"""Plot both controllers on one path: python plot.py OUT.png [PATH_SEED]"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure


def main(out: str, seed: str = "1") -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    course, error = figure.subplots(2, sharex=True, height_ratios=[3, 2])
    for controller in ("pid", "nmpc"):
        command = [str(Path(__file__).absolute().with_name("tracker")), "--controller", controller]
        trace = subprocess.check_output([*command, "--path", seed, "--cycles", "150", "--trace"], text=True)
        car = np.genfromtxt(trace.splitlines(), delimiter=",", names=True)
        if controller == "pid":
            course.plot(car["x_m"], car["path_y_m"], color="0.8", linewidth=5, label=f"path {seed}")
        off_m = car["y_m"] - car["path_y_m"]
        rms_m = np.sqrt(np.mean(off_m[car["time_s"] >= 3] ** 2))
        course.plot(car["x_m"], car["y_m"], linewidth=1.2, label=controller.upper())
        error.plot(
            car["x_m"], off_m, linewidth=1.2, label=f"{controller.upper()}: {rms_m:.3f} m RMS after 3 s"
        )
    course.set(ylabel="y (m)", title="A kinematic bicycle at 10 m/s, starting 1.5 m off its path")
    error.set(xlabel="x (m)", ylabel="y − path (m)")
    for axes in (course, error):
        axes.legend(frameon=False)
        axes.grid(alpha=0.3)
    figure.savefig(out, dpi=90)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
