// A signal handler that goes before the one of signals.py. That one needs the GIL, and waits for ever if the signal has
// struck while its own thread was taking or dropping it. So an alarm is set first, which lets the signal end the process.
#pragma once
#include <signal.h>
#include <unistd.h>

#include <atomic>

namespace opshell::deadline {

using Handler = void (*)(int);

static Handler report;
static unsigned seconds;
static std::atomic<int> fatal_signal{0};

static void die(int) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, fatal_signal);
  signal(fatal_signal, SIG_DFL);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  raise(fatal_signal);
}

static void on_signal(int number) {
  if (int none = 0; fatal_signal.compare_exchange_strong(none, number)) {
    signal(SIGALRM, die);
    alarm(seconds);
  }
  report(number);
}

}  // namespace opshell::deadline
