/* A co-runner: walks over more memory than any cache holds, until it is stopped. */
#include <stdlib.h>

#define BYTES ((size_t)512 << 20)
#define LINE_BYTES 64

int main(void) {
    volatile unsigned char *memory = calloc(BYTES, 1);
    if (!memory) return 1;
    for (;;)
        for (size_t i = 0; i < BYTES; i += LINE_BYTES) memory[i]++;
}
