// Enough of CUDA for a C++ compiler to build our generated source, launchers included, and run it on the CPU.
//
// Blocks run one after another. Each thread of a block is a fibre, which runs until its next barrier. That shows wrong
// indices, missing barriers and reliance on the order of threads. It cannot show speed or weak memory ordering.
#pragma once
#include <ucontext.h>

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <type_traits>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define CUDART_INF_F INFINITY
#define CUDART_NAN_F NAN

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
static dim3 blockIdx, threadIdx;

enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration, cudaErrorCudartUnloading };
using cudaStream_t = struct EmulatedStream*;
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

static cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
static cudaError_t cudaSetDevice(int) { return cudaSuccess; }
static cudaError_t cudaGetLastError() { return cudaSuccess; }
static const char* cudaGetErrorName(cudaError_t) { return "cudaErrorInvalidConfiguration"; }
static const char* cudaGetErrorString(cudaError_t) { return "invalid configuration"; }

// Built with -ffp-contract=off, so each of these rounds once.
static float __fadd_rn(float a, float b) { return a + b; }
static float __fsub_rn(float a, float b) { return a - b; }
static float __fmul_rn(float a, float b) { return a * b; }
static float __fdiv_rn(float a, float b) { return a / b; }
template <class A, class B> static std::common_type_t<A, B> min(A a, B b) { return b < a ? b : a; }
template <class A, class B> static std::common_type_t<A, B> max(A a, B b) { return a < b ? b : a; }
static int atomicAdd(int* counter, int step) { return (*counter += step) - step; }

namespace emulator {
namespace {

struct Fibre {
  ucontext_t context;
  std::vector<char> stack = std::vector<char>(64 << 10);
};

std::vector<Fibre> fibres;
ucontext_t scheduler;
std::function<void()> thread_body;
unsigned waiting;
int votes, verdict;

int wait_at_barrier(int vote) {
  ++waiting, votes |= vote != 0;
  swapcontext(&fibres[threadIdx.x].context, &scheduler);
  return verdict;
}

void run_block(unsigned threads, bool backwards) {
  if (fibres.size() < threads) fibres.resize(threads);
  for (unsigned thread = 0; thread < threads; ++thread) {
    ucontext_t& context = fibres[thread].context;
    getcontext(&context);
    context.uc_stack.ss_sp = fibres[thread].stack.data(), context.uc_stack.ss_size = fibres[thread].stack.size();
    context.uc_link = &scheduler;
    makecontext(&context, [] { thread_body(); }, 0);
  }
  do {
    waiting = votes = 0;
    for (unsigned turn = 0; turn < threads; ++turn) {
      threadIdx.x = backwards ? threads - 1 - turn : turn;
      swapcontext(&scheduler, &fibres[threadIdx.x].context);
    }
    verdict = votes;
    if (waiting && waiting < threads) std::fputs("only some threads of a block reached a barrier\n", stderr), std::abort();
  } while (waiting);
}

}  // namespace
}  // namespace emulator

static void __syncthreads() { emulator::wait_at_barrier(0); }
static int __syncthreads_or(int vote) { return emulator::wait_at_barrier(vote); }

template <class... Parameters, class... Arguments>
static cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...), Arguments... arguments) {
  const dim3 grid = config->gridDim, block = config->blockDim;
  if (!grid.x || !block.x || block.x > 1024 || grid.y * grid.z * block.y * block.z != 1) return cudaErrorInvalidConfiguration;
  const bool backwards = std::getenv("EMULATE_BACKWARDS");
  emulator::thread_body = [=] { kernel(arguments...); };
  for (unsigned turn = 0; turn < grid.x; ++turn) {
    blockIdx.x = backwards ? grid.x - 1 - turn : turn;
    emulator::run_block(block.x, backwards);
  }
  return cudaSuccess;
}
