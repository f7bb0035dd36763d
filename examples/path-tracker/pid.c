#include <math.h>

#include "tracker.h"

#define KP 0.35
#define KI 0.1
#define KD 0.12
#define KP_SPEED 1.5
#define MAX_INTEGRAL 1.0

/* steer = -(KP e + KI integral(e) + KD e'), where e is the distance to the left of the path. */
Control pid_control(Pid *pid, const Path *path, State state) {
    Point target = path_at(path, state.x);
    double direction = atan(target.slope);
    double error = (state.y - target.y) * cos(direction);
    double rate = state.speed * sin(state.heading - direction);
    pid->integral = clamp(pid->integral + STEP_S * error, MAX_INTEGRAL);
    return (Control){
        clamp(-(KP * error + KI * pid->integral + KD * rate), MAX_STEER_RAD),
        clamp(KP_SPEED * (CRUISE_MPS - state.speed), MAX_ACCEL_MPS2),
    };
}
