// Stands in for libcuda and libcudart, so that TVM's CUDA runtime and ours run with no GPU.
//
// Device memory is exact allocations on the heap, where AddressSanitizer guards both ends. Work
// happens at once, unless a stream is capturing. Tests read and set the `emulated_` variables.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "blocks.h"
#include "launch.h"

namespace {

enum Status { kSuccess = 0, kInvalid = 1, kNoMemory = 2, kNoDevice = 100, kCapturing = 900 };

struct Config {
  Dim3 grid, block;
  unsigned shared_bytes;
  void* stream;
};
struct Node {
  const Kernel* kernel;
  std::vector<uint64_t> words;
  Config config;
};
using Graph = std::vector<Node>;

auto& allocations = *new std::map<const char*, size_t>;  // it outlives every destructor
Graph* capture;
void* capturing_stream;

bool is_device_memory(const char* address) {
  auto after = allocations.upper_bound(address);
  if (!address || after == allocations.begin()) return !address;
  auto [start, size] = *--after;
  return address <= start + size;
}

std::vector<uint64_t> words_of(const Kernel* kernel, void** arguments) {
  std::vector<uint64_t> words;
  for (auto* parameter = kernel->parameters; parameter->bytes; ++parameter) {
    memcpy(&words.emplace_back(), *arguments++, parameter->bytes);
    if (parameter->is_pointer && !is_device_memory(reinterpret_cast<char*>(words.back()))) {
      fail("a kernel was given memory of the host");
    }
  }
  return words;
}

void run(const Node& node) {
  for (blockIdx.x = 0; blockIdx.x < node.config.grid.x; ++blockIdx.x) {
    run_block(node.kernel, node.words.data(), node.config.block.x);
  }
}

}  // namespace

extern "C" {

Dim3 blockIdx, threadIdx;

long emulated_driver_version = 13000, emulated_device_count = 1, emulated_capability = 90;
long emulated_memory = 1L << 32, emulated_memory_in_use, emulated_allocations;
long emulated_launches, emulated_graph_launches, emulated_bytes_copied;
long emulated_stream, emulated_stream_waits, emulated_current_device, emulated_caller_captures;

int cuInit(unsigned) { return emulated_device_count ? kSuccess : kNoDevice; }
int cuDriverGetVersion(int* version) { return *version = emulated_driver_version, kSuccess; }
int cuDeviceGetCount(int* count) { return *count = emulated_device_count, kSuccess; }
int cuDeviceGetAttribute(int* value, int attribute, int) {
  *value = attribute == 75 ? emulated_capability / 10 : attribute == 76 ? emulated_capability % 10 : 1024;
  return kSuccess;
}
int cudaGetDeviceCount(int* count) { return cuDeviceGetCount(count); }
int cudaDeviceGetAttribute(int* value, int attribute, int device) {
  return cuDeviceGetAttribute(value, attribute, device);
}
int cudaGetDevice(int* device) { return *device = emulated_current_device, kSuccess; }
int cudaSetDevice(int device) {
  return device < emulated_device_count ? (emulated_current_device = device, kSuccess) : kInvalid;
}

const char* cudaGetErrorString(int status) { return status == kNoMemory ? "out of memory" : "refused"; }
const char* cudaGetErrorName(int status) { return cudaGetErrorString(status); }
int cuGetErrorString(int status, const char** text) { return *text = cudaGetErrorString(status), kSuccess; }
int cuGetErrorName(int status, const char** text) { return cuGetErrorString(status, text); }
int cudaGetLastError() { return kSuccess; }
int cudaPeekAtLastError() { return kSuccess; }

int cudaMalloc(void** address, size_t size) {
  if (capture) return kCapturing;
  if (emulated_memory_in_use + static_cast<long>(size) > emulated_memory) return kNoMemory;
  *address = nullptr;
  if (!size) return kSuccess;
  if (posix_memalign(address, 256, size)) return kNoMemory;
  memset(*address, 0xff, size);  // NaN, so that a read before a write shows
  allocations[static_cast<char*>(*address)] = size;
  emulated_memory_in_use += size, ++emulated_allocations;
  return kSuccess;
}
int cudaFree(void* address) {
  if (capture) return kCapturing;
  if (auto allocation = allocations.extract(static_cast<char*>(address))) {
    emulated_memory_in_use -= allocation.mapped();
  }
  return free(address), kSuccess;
}
int cudaMemGetInfo(size_t* available, size_t* total) {
  return *available = emulated_memory - emulated_memory_in_use, *total = emulated_memory, kSuccess;
}
int cudaMemcpyAsync(void* to, const void* from, size_t size, int, void*) {
  if (capture) return kCapturing;
  if (size) memcpy(to, from, size);
  return emulated_bytes_copied += size, kSuccess;
}

// The emulated nvcc's "fatbin" is the path of a shared library.
int cuModuleLoadData(void** module, const char* path) {
  return (*module = dlopen(path, RTLD_NOW)) ? kSuccess : kInvalid;
}
int cuModuleGetFunction(void** function, void* module, const char* name) {
  return (*function = dlsym(module, ("kernel_" + std::string(name)).c_str())) ? kSuccess : kInvalid;
}
int cuLaunchKernelEx(const Config* config, const Kernel* kernel, void** arguments, void**) {
  auto [grid, block, shared_bytes, stream] = *config;
  bool is_flat = grid.y == 1 && grid.z == 1 && block.y == 1 && block.z == 1 && !shared_bytes;
  if (!is_flat || !grid.x || grid.x >> 31 || !block.x || block.x > kMostThreads) return kInvalid;
  Node node{kernel, words_of(kernel, arguments), *config};
  if (capture) return stream == capturing_stream ? (capture->push_back(node), kSuccess) : kCapturing;
  run(node);
  return emulated_stream = reinterpret_cast<long>(stream), ++emulated_launches, kSuccess;
}

int cudaStreamCreate(void** stream) { return *stream = new char, kSuccess; }
int cudaStreamCreateWithFlags(void** stream, unsigned) { return cudaStreamCreate(stream); }
int cudaStreamDestroy(char* stream) { return delete stream, kSuccess; }
int cudaStreamSynchronize(void*) { return capture ? kCapturing : kSuccess; }
int cudaStreamWaitEvent(void*, void*, unsigned) { return ++emulated_stream_waits, kSuccess; }
int cudaStreamIsCapturing(void*, int* status) { return *status = emulated_caller_captures, kSuccess; }
int cudaStreamBeginCapture(void* stream, int) { return capture = new Graph, capturing_stream = stream, kSuccess; }
int cudaStreamEndCapture(void*, Graph** graph) { return *graph = capture, capture = nullptr, kSuccess; }
int cudaGraphInstantiate(Graph** runnable, Graph* graph) { return *runnable = new Graph(*graph), kSuccess; }
int cudaGraphDestroy(Graph* graph) { return delete graph, kSuccess; }
int cudaGraphExecDestroy(Graph* graph) { return delete graph, kSuccess; }
int cudaGraphLaunch(Graph* graph, void* stream) {
  for (auto& node : *graph) run(node);
  return emulated_stream = reinterpret_cast<long>(stream), ++emulated_graph_launches, kSuccess;
}

// An event holds the number of launches so far, each of which is said to take a millisecond.
int cudaEventCreate(long** event) { return *event = new long, kSuccess; }
int cudaEventDestroy(long* event) { return delete event, kSuccess; }
int cudaEventRecord(long* event, void*) { return *event = emulated_launches, kSuccess; }
int cudaEventElapsedTime(float* milliseconds, long* start, long* end) {
  return *milliseconds = *end - *start, kSuccess;
}

int cudaEventSynchronize() { return kSuccess; }
int cuModuleUnload() { return kSuccess; }
int cuFuncSetAttribute() { return kSuccess; }

// TVM links against these, and we never need them.
int cuDeviceGetName() { return kInvalid; }
int cuTensorMapEncodeTiled() { return kInvalid; }
int cudaGetDeviceProperties() { return kInvalid; }
int cudaMallocHost() { return kInvalid; }
int cudaFreeHost() { return kInvalid; }
int cudaMemcpyPeerAsync() { return kInvalid; }
}
