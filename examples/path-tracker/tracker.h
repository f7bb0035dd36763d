/* A car, the path that it should follow, and two controllers. Units are metres, seconds and radians. */
#ifndef TRACKER_H
#define TRACKER_H

#include <stdint.h>

#define STEP_S 0.1 /* One control cycle. */
#define WHEELBASE_M 2.7
#define CRUISE_MPS 10.0
#define MAX_STEER_RAD 0.5
#define MAX_ACCEL_MPS2 3.0

typedef struct { double x, y, heading, speed; } State;
typedef struct { double steer, accel; } Control;

/* path.c: y(x), drawn from a Gaussian process. */
#define PATH_FEATURES 64
typedef struct { double frequency[PATH_FEATURES], phase[PATH_FEATURES]; } Path;
typedef struct { double y, slope; } Point;
void path_draw(Path *path, uint64_t seed);
Point path_at(const Path *path, double x);

/* bicycle.c */
State bicycle_step(State state, Control control);
double clamp(double value, double limit);

/* pid.c */
typedef struct { double integral; } Pid;
Control pid_control(Pid *pid, const Path *path, State state);

/* nmpc.c */
typedef struct Nmpc Nmpc;
Nmpc *nmpc_new(int horizon, int iterations);
Control nmpc_control(Nmpc *nmpc, const Path *path, State state);
void nmpc_free(Nmpc *nmpc);

#endif
