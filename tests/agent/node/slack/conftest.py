import shutil
import subprocess

import pytest

from ranwatt_agent.linux.on_cpu import ThreadBusySpans
from ranwatt_common.errors import RanwattError

# A worker as srsenb has them. For each number read, it spins that many µs, and prints when by its own clock.
WORKER = r"""
#include <cstdio>
#include <ctime>
#include <pthread.h>
#include <unistd.h>
static long now() {
  timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1000000000L + t.tv_nsec;
}
static long asked_us, begin_ns, end_ns;
namespace srsenb {
struct phy_common { void worker_end(int); };
void phy_common::worker_end(int) {}
namespace lte {
struct sf_worker { void work_imp(); };
void sf_worker::work_imp() {
  for (begin_ns = now(); (end_ns = now()) < begin_ns + 1000 * asked_us;) {}
  phy_common().worker_end(0);
}
}}
void twice(int) {}
void twice(double) {}
extern "C" void recur(int depth) { if (depth) recur(depth - 1); }
int main() {
  pthread_setname_np(pthread_self(), "WORKER0");
  puts("ready");
  while (fflush(stdout), scanf("%ld", &asked_us) == 1) {
    usleep(2000);
    if (asked_us < 0) for (long i = 0; i > asked_us; i--) usleep(1);
    else srsenb::lte::sf_worker().work_imp();
    recur(3);
    usleep(2000);
    printf("%ld %ld\n", begin_ns, end_ns);
  }
}
"""


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    path = tmp_path_factory.mktemp("worker") / "worker"
    subprocess.run(["g++", "-O0", "-pthread", "-xc++", "-", "-o", path], input=WORKER, text=True, check=True)
    subprocess.run(["strip", path, "-o", path.with_name("stripped")], check=True)
    return path


@pytest.fixture
def start(program):
    started = []

    def start(name="worker"):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen([program.with_name(name)], text=True, bufsize=1, **pipes)
        started.append(process)
        process.stdout.readline()

        def work(us):
            print(us, file=process.stdin)
            return tuple(map(int, process.stdout.readline().split()))

        process.work = work
        try:
            ThreadBusySpans(process.pid).close()
        except RanwattError as error:
            pytest.skip(str(error))
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()
