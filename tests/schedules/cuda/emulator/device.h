// Enough of CUDA to compile generated kernels for the CPU.
//
// A kernel with barriers or a warp's instructions becomes a coroutine for each thread. The driver
// runs blocks one after another, so a static array stands in for shared memory.
#pragma once

#include <math.h>
#include <stdint.h>
#include <stdlib.h>

#include <coroutine>
#include <type_traits>

#include "launch.h"
#include "warps.h"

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
