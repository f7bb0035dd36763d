/* Workloads whose counts are known.
 *   faults PAGES    four threads, a child and the child's thread each touch PAGES fresh pages
 *   attach PAGES    the same, but they start first, say so, and wait for a line on stdin
 *   churn N         N short-lived threads and children each touch 50 pages
 *   tick N          N cycles at 1 kHz, each marked as taking exactly 1000 + its number nanoseconds
 *   slow MS         cycles of MS milliseconds, back to back, for ever
 *   flood N         N marks at once
 *   wall-clock      a mark on the wrong clock */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "ranwatt.h"

static long pages;
static int gate[2] = {-1, -1};

static void *touch(void *unused) {
    char byte;
    if (gate[0] >= 0 && read(gate[0], &byte, 1) != 1) abort();
    if (!pages) return unused;
    size_t size = (size_t)pages * getpagesize();
    volatile char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, size, MADV_NOHUGEPAGE);
    for (size_t i = 0; i < size; i += getpagesize()) memory[i] = 1;
    munmap((void *)memory, size);
    return unused;
}

static void spread(int gated) {
    pthread_t threads[4];
    if (gated && pipe(gate)) abort();
    if (fork() == 0) {
        pthread_create(threads, NULL, touch, NULL);
        touch(NULL);
        pthread_join(threads[0], NULL);
        _exit(0);
    }
    for (int i = 0; i < 4; i++) pthread_create(threads + i, NULL, touch, NULL);
    if (gated && (puts("ready") < 0 || fflush(stdout) || getchar() == -2 || write(gate[1], "......", 6) != 6)) abort();
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    wait(NULL);
}

int main(int argc, char **argv) {
    long n = argc > 2 ? atol(argv[2]) : 0;
    if (!strcmp(argv[1], "faults") || !strcmp(argv[1], "attach")) {
        pages = n;
        spread(argv[1][0] == 'a');
    } else if (!strcmp(argv[1], "churn")) {
        for (pages = 50; n--;) spread(0);
    } else if (!strcmp(argv[1], "slow")) {
        for (;;) {
            uint64_t begin_ns = ranwatt_now_ns();
            usleep(1000 * n);
            ranwatt_cycle(begin_ns, ranwatt_now_ns());
        }
    } else if (!strcmp(argv[1], "wall-clock")) {
        ranwatt_cycle(time(NULL) * 1000000000ull, time(NULL) * 1000000000ull);
    } else {
        for (long i = 0; i < n; i++) {
            uint64_t begin_ns = ranwatt_now_ns();
            if (argv[1][0] == 't') usleep(1000);
            ranwatt_cycle(begin_ns, argv[1][0] == 't' ? begin_ns + 1000 + i % 100000 : begin_ns);
        }
    }
    return 0;
}
