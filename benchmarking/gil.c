/* Counts ticks of the process's CPU clock, by whether the thread that was running held the GIL.
 *
 * Linux sends SIGPROF to that very thread. A handler in Python would run later, and with the GIL. */
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

atomic_long ticks_without_gil, ticks_with_gil;
static int (*holds_gil)(void);

static void count_tick(int signal) {
    (void)signal;
    atomic_fetch_add(holds_gil() ? &ticks_with_gil : &ticks_without_gil, 1);
}

void count_ticks(int (*check)(void)) {
    struct sigaction action = {.sa_handler = count_tick, .sa_flags = SA_RESTART};
    holds_gil = check;
    ticks_without_gil = ticks_with_gil = 0;
    sigaction(SIGPROF, &action, NULL);
}
