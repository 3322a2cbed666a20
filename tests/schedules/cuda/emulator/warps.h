// Shuffles, and the functions of schedules/cuda/intrinsics.py, for the CPU.
//
// Each reads its operands here, where the sanitizers see it, and then waits for its warp.
#pragma once

#include <string.h>

#include <coroutine>

#include "launch.h"

struct alignas(16) Chunk {
  uint32_t words[4];
};

inline std::suspend_always joined(Step step, Chunk chunk, const void* shared, void* results) {
  emulated_lane = {step, {}, const_cast<void*>(shared), results};
  memcpy(emulated_lane.words, &chunk, sizeof chunk);
  return {};
}

inline std::suspend_always copying(void* shared, const void* source, bool exists, uint32_t fill) {
  Chunk chunk = exists ? *static_cast<const Chunk*>(source) : Chunk{{fill, fill, fill, fill}};
  *static_cast<Chunk*>(shared) = {{~0u, ~0u, ~0u, ~0u}};  // NaN, until the copy is awaited
  return joined(Step::kCopy, chunk, shared, nullptr);
}

inline std::suspend_always loading(Step step, uint32_t* fragments, const void* row) {
  fragments[3] = 0;
  return joined(step, *static_cast<const Chunk*>(row), row, fragments);
}

inline std::suspend_always multiplying(Step step, void* c, const uint32_t* a, const uint32_t* b) {
  emulated_lane = {step, {a[0], a[1], a[2], a[3], b[0], b[1]}, nullptr, c};
  return {};
}

template <typename T>
struct Shuffle : std::suspend_always {
  static_assert(sizeof(T) == 4);
  T value;
  unsigned source;
  void await_suspend(std::coroutine_handle<>) {
    emulated_lane = {Step::kShuffle, {0, source}, nullptr, &value};
    memcpy(emulated_lane.words, &value, sizeof value);
  }
  T await_resume() { return value; }
};

// A lane whose source lies past its group of `width` keeps its own value.
template <typename T>
Shuffle<T> shuffled(T value, unsigned source, unsigned width) {
  unsigned lane = threadIdx.x % 32;
  return {{}, value, source / width > lane / width ? lane : source};
}

#define __activemask() 0xffffffffu
#define __shfl_sync(mask, value, lane, width) \
  (co_await shuffled(value, threadIdx.x % 32 / (width) * (width) + (lane) % (width), width))
#define __shfl_down_sync(mask, value, by, width) \
  (co_await shuffled(value, threadIdx.x % 32 + (by), width))

#define topi_swap(value, bit) (co_await shuffled(value, (threadIdx.x % 32) ^ (bit), 32))
#define topi_copy(...) co_await copying(__VA_ARGS__)
#define topi_commit emulated_commit_copies
#define topi_await emulated_await_copies
#define topi_ldmatrix(...) co_await loading(Step::kLoad, __VA_ARGS__)
#define topi_ldmatrix_trans(...) co_await loading(Step::kLoadTransposed, __VA_ARGS__)
#define topi_mma_tf32(...) co_await multiplying(Step::kTf32, __VA_ARGS__)
#define topi_mma_f16(...) co_await multiplying(Step::kF16, __VA_ARGS__)
#define topi_mma_bf16(...) co_await multiplying(Step::kBf16, __VA_ARGS__)
#define topi_mma_u8(...) co_await multiplying(Step::kU8, __VA_ARGS__)
#define topi_mma_s8(...) co_await multiplying(Step::kS8, __VA_ARGS__)
#define topi_to_half emulated_to_half
#define topi_from_half emulated_from_half
#define topi_exp expf

inline void topi_move(void* to, const void* from, int bytes) {
  if (bytes == 16) *static_cast<Chunk*>(to) = *static_cast<const Chunk*>(from);
  if (bytes == 8) *static_cast<uint64_t*>(to) = *static_cast<const uint64_t*>(from);
  if (bytes == 4) *static_cast<uint32_t*>(to) = *static_cast<const uint32_t*>(from);
}
