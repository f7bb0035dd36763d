/* Drives the car along a path, as fast as the controller can compute, and marks each control cycle. */
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ranwatt.h"
#include "tracker.h"

static void usage(void) {
    fputs("usage: tracker [--controller nmpc|pid] [--path SEED] [--cycles N] [--horizon N] [--iterations N] [--trace]\n"
          "  --trace prints the car's course as CSV\n", stderr);
    exit(2);
}

static int number(long least, long most) {
    char *end;
    long value = strtol(optarg, &end, 10);
    if (end == optarg || *end || value < least || value > most) {
        fprintf(stderr, "tracker: '%s' is not a whole number from %ld to %ld\n", optarg, least, most);
        usage();
    }
    return (int)value;
}

int main(int argc, char **argv) {
    static const struct option options[] = {
        {"controller", required_argument, NULL, 'c'}, {"path", required_argument, NULL, 'p'},
        {"cycles", required_argument, NULL, 'n'},     {"horizon", required_argument, NULL, 'h'},
        {"iterations", required_argument, NULL, 'i'}, {"trace", no_argument, NULL, 't'},
        {NULL, 0, NULL, 0},
    };
    const char *controller = "nmpc";
    int seed = 1, cycles = 5, horizon = 30, iterations = 5, trace = 0;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        switch (option) {
        case 'c': controller = optarg; break;
        case 'p': seed = number(0, 1000000000); break;
        case 'n': cycles = number(1, 1000000000); break;
        case 'h': horizon = number(5, 1000); break;
        case 'i': iterations = number(1, 1000); break;
        case 't': trace = 1; break;
        default: usage();
        }
    }
    if (optind < argc || (strcmp(controller, "nmpc") && strcmp(controller, "pid"))) usage();

    Path path;
    path_draw(&path, (uint64_t)seed);
    Point start = path_at(&path, 0);
    State car = {0, start.y + 1.5, atan(start.slope), CRUISE_MPS - 2}; /* Off the path, and slow. */
    Nmpc *nmpc = strcmp(controller, "nmpc") ? NULL : nmpc_new(horizon, iterations);
    Pid pid = {0};

    if (trace) puts("time_s,x_m,y_m,path_y_m,speed_mps,steer_rad");
    for (int cycle = 0; cycle < cycles; cycle++) {
        uint64_t begin_ns = ranwatt_now_ns();
        Control control = nmpc ? nmpc_control(nmpc, &path, car) : pid_control(&pid, &path, car);
        ranwatt_cycle(begin_ns, ranwatt_now_ns());
        if (trace)
            printf("%.1f,%.4f,%.4f,%.4f,%.4f,%.4f\n", cycle * STEP_S, car.x, car.y, path_at(&path, car.x).y,
                   car.speed, control.steer);
        car = bicycle_step(car, control);
    }
    if (nmpc) nmpc_free(nmpc);
    return 0;
}
