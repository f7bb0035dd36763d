CFLAGS ?= -O2 -Wall -Wextra
RANWATT_INCLUDE ?= $(shell ranwatt-agent include-dir)
SOURCES = main.c bicycle.c path.c pid.c nmpc.c

.PHONY: all clean
all: tracker hog

tracker: $(SOURCES) tracker.h
	$(CC) $(CFLAGS) -I"$(RANWATT_INCLUDE)" -o $@ $(SOURCES) -lm

clean:
	rm -f tracker hog
