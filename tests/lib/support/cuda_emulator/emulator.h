// What a kernel's library asks of driver.cpp.
#pragma once
#include <cstdint>

struct EmulatedLaunch {
  unsigned blocks, threads;
  void* stream;
  char *shared_start, *shared_end;
  virtual void run_thread() = 0;
  virtual ~EmulatedLaunch() = default;
};

extern "C" {
extern unsigned emulated_block, emulated_thread;
int emulated_launch(EmulatedLaunch* owned);
// Each waits until the whole block or warp has come to the same line. A barrier returns whether any thread voted.
int emulated_barrier(int line, int vote);
const uint64_t* emulated_warp_values(int line, uint64_t own);
}
