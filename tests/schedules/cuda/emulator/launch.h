// Between the emulated driver and the kernels that it loads.
#pragma once

#include <stdint.h>

struct Dim3 {
  unsigned x, y, z;
};

struct Parameter {
  unsigned bytes;
  bool is_pointer;
};

// Plain data, since templates for each kernel would take g++ longer than the kernel itself.
struct Kernel {
  // Runs one thread, with an argument in each word. A kernel with barriers returns a coroutine.
  void* (*start)(const uint64_t* words);
  const Parameter* parameters;  // up to one of no bytes
};

extern "C" Dim3 blockIdx, threadIdx;

// What a lane brings to an instruction that its whole warp executes. The driver carries it out once
// all have come.
enum class Step { kNone, kShuffle, kCopy, kLoad, kLoadTransposed, kTf32, kF16, kBf16, kU8, kS8 };
struct Lane {
  Step step;
  uint32_t words[6];  // a shuffle's value and source lane, 16 bytes of memory, or two fragments
  void* shared;
  void* results;
};

extern "C" {
extern Lane emulated_lane;  // of the thread that is running
void emulated_commit_copies();
void emulated_await_copies(int pending);
uint16_t emulated_to_half(float value);
float emulated_from_half(uint16_t bits);
}
