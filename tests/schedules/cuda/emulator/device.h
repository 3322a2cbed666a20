// Enough of CUDA to compile generated kernels for the CPU.
//
// A kernel with barriers becomes a coroutine for each thread, and a barrier suspends it. Each
// thread runs as far as it can before the next starts, forwards in one block and backwards in the
// next, so a missing barrier gives a wrong value every time. Blocks run one after another, so a
// static array stands in for shared memory.
#pragma once

#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include <coroutine>
#include <type_traits>
#include <utility>

#include "launch.h"

static Dim3 blockIdx, threadIdx;

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __syncthreads() co_await std::suspend_always {}
#define alignas(n) __attribute__((aligned(16)))  // as much as any vector needs
#define CUDART_INF_F INFINITY
#define CUDART_NAN_F NAN
#define CUDART_INF ((double)INFINITY)
#define CUDART_NAN ((double)NAN)

struct alignas(16) float4 {
  float x, y, z, w;
};
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

// A thread's own array. In a coroutine, g++ keeps only the alignment of a type.
template <typename T, int N>
struct alignas(16) Local {
  T items[N];
  T& operator[](int64_t index) { return items[index]; }
  T* operator+(int64_t index) { return &items[index]; }
};

// As CUDA's, these return the number where the other operand is NaN.
template <typename A, typename B>
std::common_type_t<A, B> min(A a, B b) { return b < a || a != a ? b : a; }
template <typename A, typename B>
std::common_type_t<A, B> max(A a, B b) { return b > a || a != a ? b : a; }

// Threads run one at a time.
template <typename T>
void atomicAdd(T* address, T value) { *address += value; }
template <typename T>
void atomicMax(T* address, T value) { *address = max(*address, value); }

struct Thread {
  struct promise_type {
    Thread get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { abort(); }
  };
  std::coroutine_handle<> handle;
};

[[noreturn]] inline void fail(const char* why) {
  fprintf(stderr, "emulated GPU: %s\n", why);
  abort();
}

template <typename Kernel>
void run_block(unsigned count, bool backwards, Kernel kernel) {
  auto enter = [&](unsigned turn) { return threadIdx.x = backwards ? count - 1 - turn : turn; };
  if constexpr (std::is_void_v<decltype(kernel())>) {
    for (unsigned turn = 0; turn < count; ++turn) enter(turn), kernel();
  } else {
    Thread threads[1024];
    for (unsigned t = 0; t < count; ++t) threads[t] = kernel();
    for (unsigned done = 0; done < count;) {
      for (unsigned turn = 0; turn < count; ++turn) {
        auto handle = threads[enter(turn)].handle;
        handle.resume();
        done += handle.done();
      }
      if (0 < done && done < count) fail("only some threads reached a barrier");
    }
    for (unsigned t = 0; t < count; ++t) threads[t].handle.destroy();
  }
}

template <typename T>
T argument(void* address) {
  T value = *static_cast<T*>(address);
  if constexpr (std::is_pointer_v<T>) {
    if (!emulated_is_device_memory(value)) fail("a kernel was given memory of the host");
  }
  return value;
}

template <typename Body>
struct LaunchOf : Launch {
  Body body;
  explicit LaunchOf(Body body) : body(body) {}
  void run(Dim3 grid, Dim3 block) override {
    for (blockIdx.x = 0; blockIdx.x < grid.x; ++blockIdx.x) run_block(block.x, blockIdx.x % 2, body);
  }
};

template <typename Kernel, typename... Arguments>
Launch* launch_of(Kernel kernel, Arguments... arguments) {
  return new LaunchOf([=] { return kernel(arguments...); });
}

template <typename Result, typename... Parameters>
Launch* bind_arguments(Result (*kernel)(Parameters...), void** addresses) {
  return [&]<size_t... I>(std::index_sequence<I...>) {
    return launch_of(kernel, argument<Parameters>(addresses[I])...);
  }(std::index_sequence_for<Parameters...>{});
}

#define EXPORT(kernel) \
  extern "C" Launch* bind_##kernel(void** addresses) { return bind_arguments(kernel, addresses); }
