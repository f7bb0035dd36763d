/* Nonlinear model predictive control by single shooting. Over the next N steps it minimises
 *
 *     sum_k (y_k - path(x_k))^2 + (SPEED (v_k - cruise))^2 + (SMOOTH (steer_k - steer_k-1))^2 + (EFFORT accel_k)^2
 *
 * within the limits on steering and acceleration, by projected Levenberg-Marquardt steps. The matrices
 * are dense, so the memory that a cycle walks over grows as N^2: 96 N^2 bytes. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tracker.h"

#define SPEED 0.5
#define SMOOTH 3.0
#define EFFORT 0.2
#define NUDGE 1e-7

struct Nmpc {
    int horizon, iterations;
    int inputs, residuals; /* 2 N and 4 N */
    double last_steer;
    double *plan, *trial, *step;  /* inputs: steer, accel, steer, ... */
    double *residual, *scratch;   /* residuals */
    double *jacobian, *normal;    /* inputs x residuals, inputs x inputs */
};

Nmpc *nmpc_new(int horizon, int iterations) {
    size_t n = 2 * (size_t)horizon, m = 2 * n;
    Nmpc *c = malloc(sizeof *c);
    double *memory = calloc(3 * n + 2 * m + n * m + n * n, sizeof *memory);
    if (!c || !memory) abort();
    *c = (Nmpc){.horizon = horizon, .iterations = iterations, .inputs = (int)n, .residuals = (int)m, .plan = memory};
    c->trial = c->plan + n;
    c->step = c->trial + n;
    c->residual = c->step + n;
    c->scratch = c->residual + m;
    c->jacobian = c->scratch + m;
    c->normal = c->jacobian + n * m;
    return c;
}

void nmpc_free(Nmpc *c) {
    free(c->plan);
    free(c);
}

static double dot(const double *a, const double *b, int n) {
    double sum = 0;
    for (int i = 0; i < n; i++) sum += a[i] * b[i];
    return sum;
}

static double limit(int input) { return input % 2 ? MAX_ACCEL_MPS2 : MAX_STEER_RAD; }

/* Drives the model along a plan, fills in the residuals, and returns the cost. */
static double roll_out(const Nmpc *c, const Path *path, State state, const double *plan, double *residual) {
    double steer = c->last_steer;
    for (int k = 0; k < c->horizon; k++) {
        Control control = {plan[2 * k], plan[2 * k + 1]};
        state = bicycle_step(state, control);
        residual[4 * k] = state.y - path_at(path, state.x).y;
        residual[4 * k + 1] = SPEED * (state.speed - CRUISE_MPS);
        residual[4 * k + 2] = SMOOTH * (control.steer - steer);
        residual[4 * k + 3] = EFFORT * control.accel;
        steer = control.steer;
    }
    return dot(residual, residual, c->residuals);
}

/* Fills in J by forward differences. An input that is pressed against its limit is held there. */
static void linearise(Nmpc *c, const Path *path, State state) {
    memcpy(c->trial, c->plan, (size_t)c->inputs * sizeof *c->plan);
    for (int i = 0; i < c->inputs; i++) {
        double *row = c->jacobian + i * c->residuals;
        c->trial[i] += NUDGE;
        roll_out(c, path, state, c->trial, row);
        c->trial[i] = c->plan[i];
        for (int j = 0; j < c->residuals; j++) row[j] = (row[j] - c->residual[j]) / NUDGE;
        if (fabs(c->plan[i]) >= limit(i) && c->plan[i] * dot(row, c->residual, c->residuals) < 0)
            memset(row, 0, (size_t)c->residuals * sizeof *row);
    }
}

/* Solves (J J' + damping I) step = -J r, through the Cholesky factor L. */
static void solve(Nmpc *c, double damping) {
    const int n = c->inputs, m = c->residuals;
    double *L = c->normal, *step = c->step;
    for (int i = 0; i < n; i++) {
        for (int j = 0; j <= i; j++) {
            double rest = dot(c->jacobian + i * m, c->jacobian + j * m, m) - dot(L + i * n, L + j * n, j);
            L[i * n + j] = i == j ? sqrt(fmax(rest, 0) + damping) : rest / L[j * n + j];
        }
        step[i] = (-dot(c->jacobian + i * m, c->residual, m) - dot(L + i * n, step, i)) / L[i * n + i];
    }
    for (int i = n - 1; i >= 0; i--) {
        step[i] /= L[i * n + i];
        for (int j = 0; j < i; j++) step[j] -= L[i * n + j] * step[i];
    }
}

/* With no earlier plan to start from, PID makes one: a long horizon would not converge from rest. */
static void first_plan(Nmpc *c, const Path *path, State state) {
    Pid pid = {0};
    for (int k = 0; k < c->horizon; k++) {
        Control control = pid_control(&pid, path, state);
        c->plan[2 * k] = control.steer;
        c->plan[2 * k + 1] = control.accel;
        state = bicycle_step(state, control);
    }
}

Control nmpc_control(Nmpc *c, const Path *path, State state) {
    if (dot(c->plan, c->plan, c->inputs) == 0) first_plan(c, path, state);
    double damping = 0.1;
    /* A fixed number of iterations, as in real-time use: a cycle's work does not depend on luck. */
    for (int iteration = 0; iteration < c->iterations; iteration++) {
        double cost = roll_out(c, path, state, c->plan, c->residual);
        linearise(c, path, state);
        solve(c, damping);
        for (int i = 0; i < c->inputs; i++) c->trial[i] = clamp(c->plan[i] + c->step[i], limit(i));
        int better = roll_out(c, path, state, c->trial, c->scratch) < cost;
        if (better) memcpy(c->plan, c->trial, (size_t)c->inputs * sizeof *c->plan);
        damping = better ? fmax(damping / 10, 1e-4) : fmin(damping * 30, 1e9);
    }
    Control control = {c->plan[0], c->plan[1]};
    c->last_steer = control.steer;
    memmove(c->plan, c->plan + 2, (size_t)(c->inputs - 2) * sizeof *c->plan);
    return control;
}
