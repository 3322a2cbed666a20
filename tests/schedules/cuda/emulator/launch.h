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
