/* ranwatt.h: mark a workload's control cycles for `ranwatt-agent profile`.
 *
 *     uint64_t begin_ns = ranwatt_now_ns();
 *     compute_the_control();
 *     ranwatt_cycle(begin_ns, ranwatt_now_ns());
 *
 * Build with -I"$(ranwatt-agent include-dir)", or copy this file. There is nothing to link. It needs
 * GCC or Clang, C99 or C++, and POSIX (under -std=c99, add -D_POSIX_C_SOURCE=200809L).
 *
 * Marks go to a ring in the file named by RANWATT_MARKS, which the agent sets for the commands that
 * it starts. Without that variable a mark does nothing. A mark takes no lock, makes no system call and
 * never waits for the agent. Any thread or child may mark.
 *
 * SPDX-License-Identifier: Apache-2.0
 */
#ifndef RANWATT_H
#define RANWATT_H

#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define RANWATT_FORMAT UINT64_C(0x72616e7761740001) /* "ranwat", version 1 */
#define RANWATT_SLOTS 16384

struct ranwatt_ring {
    uint64_t format;
    uint64_t claimed; /* Marks begun so far. */
    struct {
        uint64_t number; /* Counts from 1, and is written last. */
        uint64_t begin_ns, end_ns;
    } slots[RANWATT_SLOTS];
};

static struct ranwatt_ring *ranwatt_ring_;

/* Runs before main, so that the first cycle does not pay for it. */
__attribute__((constructor)) static void ranwatt_open_(void) {
    const char *path = getenv("RANWATT_MARKS");
    const off_t size = sizeof(struct ranwatt_ring);
    struct stat file;
    int fd = path && getuid() == geteuid() ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (fd < 0) return;
    /* A file that holds anything but a ring is left as it is. */
    if (fstat(fd, &file) == 0 && (file.st_size == size || (file.st_size == 0 && ftruncate(fd, size) == 0))) {
        struct ranwatt_ring *ring = (struct ranwatt_ring *)mmap(NULL, sizeof *ring, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        if (ring != MAP_FAILED && (ring->format == 0 || ring->format == RANWATT_FORMAT)) {
            ring->format = RANWATT_FORMAT;
            ranwatt_ring_ = ring;
        }
    }
    close(fd);
}

/* The clock that marks are measured on. */
static inline uint64_t ranwatt_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

/* Records one cycle. To count wake-up latency too, pass the time at which it was due to begin. */
static inline void ranwatt_cycle(uint64_t begin_ns, uint64_t end_ns) {
    struct ranwatt_ring *ring = ranwatt_ring_;
    if (ring) {
        uint64_t index = __atomic_fetch_add(&ring->claimed, 1, __ATOMIC_ACQ_REL);
        ring->slots[index % RANWATT_SLOTS].begin_ns = begin_ns;
        ring->slots[index % RANWATT_SLOTS].end_ns = end_ns;
        __atomic_store_n(&ring->slots[index % RANWATT_SLOTS].number, index + 1, __ATOMIC_RELEASE);
    }
}

#endif
