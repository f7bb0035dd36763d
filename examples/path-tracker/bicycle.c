#include <math.h>

#include "tracker.h"

double clamp(double value, double limit) { return fmax(-limit, fmin(limit, value)); }

/* The kinematic bicycle, about its rear axle, by the midpoint rule:
 *
 *     x' = v cos(heading),  y' = v sin(heading),  heading' = v tan(steer) / L,  v' = accel */
State bicycle_step(State state, Control control) {
    double distance = STEP_S * (state.speed + STEP_S * control.accel / 2);
    double turn = distance * tan(control.steer) / WHEELBASE_M;
    state.x += distance * cos(state.heading + turn / 2);
    state.y += distance * sin(state.heading + turn / 2);
    state.heading += turn;
    state.speed += STEP_S * control.accel;
    return state;
}
