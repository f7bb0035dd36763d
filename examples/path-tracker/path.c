#include <math.h>

#include "tracker.h"

#define SIGMA_M 3.0
#define LENGTH_M 15.0
#define TAU 6.283185307179586

/* SplitMix64, so that a seed gives the same path with every C library. The result is in (0, 1). */
static double uniform(uint64_t *state) {
    uint64_t z = *state += UINT64_C(0x9e3779b97f4a7c15);
    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return ((double)((z ^ z >> 31) >> 11) + 0.5) / 9007199254740992.0;
}

/* Random Fourier features (Rahimi and Recht, 2007). With w_i ~ N(0, 1/l^2) and b_i ~ U(0, 2 pi),
 *
 *     y(x) = sigma sqrt(2/n) sum_i cos(w_i x + b_i)
 *
 * has the covariance sigma^2 exp(-(x - x')^2 / 2 l^2), and tends to that Gaussian process as n grows. */
void path_draw(Path *path, uint64_t seed) {
    for (int i = 0; i < PATH_FEATURES; i++) {
        double radius = sqrt(-2 * log(uniform(&seed)));
        path->frequency[i] = radius * cos(TAU * uniform(&seed)) / LENGTH_M;
        path->phase[i] = TAU * uniform(&seed);
    }
}

Point path_at(const Path *path, double x) {
    const double weight = SIGMA_M * sqrt(2.0 / PATH_FEATURES);
    Point point = {0, 0};
    for (int i = 0; i < PATH_FEATURES; i++) {
        double angle = path->frequency[i] * x + path->phase[i];
        point.y += weight * cos(angle);
        point.slope -= weight * path->frequency[i] * sin(angle);
    }
    return point;
}
