// Between the emulated driver and the kernels that it loads.
#pragma once

struct Dim3 {
  unsigned x, y, z;
};

// A kernel with its arguments, which a graph can keep.
struct Launch {
  virtual void run(Dim3 grid, Dim3 block) = 0;
  virtual ~Launch() = default;
};

extern "C" bool emulated_is_device_memory(const void* address);
