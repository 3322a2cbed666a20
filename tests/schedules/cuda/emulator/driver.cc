// Stands in for libcuda and libcudart, so that TVM's CUDA runtime and ours run with no GPU.
//
// Device memory is exact allocations on the heap, where AddressSanitizer guards both ends. Work on
// a non-blocking stream is put off until something waits for it, so a missing wait gives wrong
// values. Other work happens at once. Tests read and set the `emulated_` variables.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "blocks.h"
#include "launch.h"

namespace {

enum Status {
  kSuccess = 0, kInvalid = 1, kNoMemory = 2, kNotInitialized = 3, kNoDevice = 100, kNoContext = 201,
  kBadHandle = 400, kUnsafeInCapture = 900, kCaptureSpoilt = 901, kImplicitCapture = 906,
};
enum CaptureMode { kGlobal, kThreadLocal, kRelaxed };
constexpr unsigned kNonBlocking = 1;
constexpr int kToDevice = 1;  // cudaMemcpyKind

struct Stream;
struct Config {
  Dim3 grid, block;
  unsigned shared_bytes;
  Stream* stream;
};
struct Node {
  const Kernel* kernel;
  std::vector<uint64_t> words;
  Config config;
};
using Graph = std::vector<Node>;

struct Capture {
  CaptureMode mode;
  std::thread::id thread;
  Graph graph;
  bool is_spoilt;
};
struct Stream {
  int device;
  bool is_blocking;
  long id;
  std::vector<std::function<void()>> pending;
  std::optional<Capture> capture;

  void finish() {
    for (auto& work : std::exchange(pending, {})) work();
  }
};
struct Event {
  long launches;  // so far, each of which is said to take a millisecond
  Stream* stream;
};
struct Allocation {
  size_t size;
  int device;
};

// These outlive every destructor.
auto& allocations = *new std::map<const char*, Allocation>;
auto& streams = *new std::set<Stream*>;
auto& driver_mutex = *new std::recursive_mutex;
#define LOCKED std::lock_guard lock(driver_mutex)

thread_local int current_device;
thread_local bool has_context;  // which the driver's functions need, and the runtime's make
pid_t started_in;
long streams_made;

bool is_on_current_device(const void* pointer) {
  auto* address = static_cast<const char*>(pointer);
  auto after = allocations.upper_bound(address);
  if (!address || after == allocations.begin()) return !address;
  auto [start, allocation] = *--after;
  return address <= start + allocation.size && allocation.device == current_device;
}

// Spoils each capture that `forbids` what is being done.
template <typename Predicate>
bool spoils(Predicate forbids) {
  bool found = false;
  for (auto* stream : streams) {
    if (stream->capture && forbids(*stream)) found = stream->capture->is_spoilt = true;
  }
  return found;
}

// As cuda_runtime_api.h has it, at cudaThreadExchangeStreamCaptureMode.
bool is_unsafe_now() {
  return spoils([](Stream& stream) {
    bool is_ours = stream.capture->thread == std::this_thread::get_id();
    return stream.capture->mode == kGlobal || (is_ours && stream.capture->mode == kThreadLocal);
  });
}

int check_usable(Stream* stream) {
  if (stream) return streams.count(stream) && stream->device == current_device ? kSuccess : kBadHandle;
  auto joins_default = [](Stream& other) { return other.is_blocking && other.device == current_device; };
  return spoils(joins_default) ? kImplicitCapture : kSuccess;
}

int submit(Stream* stream, std::function<void()> work) {
  if (int status = check_usable(stream)) return status;
  if (stream && stream->capture) return stream->capture->is_spoilt = true, kUnsafeInCapture;
  if (stream && !stream->is_blocking) return stream->pending.push_back(work), kSuccess;
  return work(), kSuccess;
}

void finish_device() {
  for (auto* stream : streams) {
    if (stream->device == current_device) stream->finish();
  }
}

std::vector<uint64_t> words_of(const Kernel* kernel, void** arguments) {
  std::vector<uint64_t> words;
  for (auto* parameter = kernel->parameters; parameter->bytes; ++parameter) {
    memcpy(&words.emplace_back(), *arguments++, parameter->bytes);
    if (parameter->is_pointer && !is_on_current_device(reinterpret_cast<char*>(words.back()))) {
      fail("a kernel was given memory of the host, or of another GPU");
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

long emulated_driver_version = 13000, emulated_device_count = 1;
long emulated_capability = 90, emulated_later_capability = 90;  // of GPU 0, and of the others
long emulated_memory = 1L << 32, emulated_memory_in_use, emulated_allocations;
long emulated_launches, emulated_graph_launches, emulated_bytes_copied;
long emulated_stream, emulated_stream_waits, emulated_devices_used;  // the last has a bit for each
void (*emulated_on_capture)();  // called once a capture has begun

int cuInit(unsigned) {
  if (!started_in) started_in = getpid();
  return started_in != getpid() ? kNotInitialized : emulated_device_count ? kSuccess : kNoDevice;
}
int cuDriverGetVersion(int* version) { return *version = emulated_driver_version, kSuccess; }
int cuDeviceGetCount(int* count) { return *count = emulated_device_count, kSuccess; }
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  long capability = device ? emulated_later_capability : emulated_capability;
  *value = attribute == 75 ? capability / 10 : attribute == 76 ? capability % 10 : 1024;
  return kSuccess;
}
int cudaGetDeviceCount(int* count) { return cuDeviceGetCount(count); }
int cudaDeviceGetAttribute(int* value, int attribute, int device) {
  return cuDeviceGetAttribute(value, attribute, device);
}
int cudaGetDevice(int* device) { return *device = current_device, kSuccess; }
int cudaSetDevice(int device) {
  if (device >= emulated_device_count) return kInvalid;
  return current_device = device, has_context = true, kSuccess;
}
int cudaDeviceSynchronize() {
  LOCKED;
  if (spoils([](Stream& stream) { return stream.device == current_device; })) return kUnsafeInCapture;
  return finish_device(), kSuccess;
}

const char* cudaGetErrorString(int status) { return status == kNoMemory ? "out of memory" : "refused"; }
const char* cudaGetErrorName(int status) { return cudaGetErrorString(status); }
int cuGetErrorString(int status, const char** text) { return *text = cudaGetErrorString(status), kSuccess; }
int cuGetErrorName(int status, const char** text) { return cuGetErrorString(status, text); }
int cudaGetLastError() { return kSuccess; }
int cudaPeekAtLastError() { return kSuccess; }

int cudaMalloc(void** address, size_t size) {
  LOCKED;
  if (is_unsafe_now()) return kUnsafeInCapture;
  if (emulated_memory_in_use + static_cast<long>(size) > emulated_memory) return kNoMemory;
  *address = nullptr;
  if (!size) return kSuccess;
  if (posix_memalign(address, 256, size)) return kNoMemory;
  memset(*address, 0xff, size);  // NaN, so that a read before a write shows
  allocations[static_cast<char*>(*address)] = {size, current_device};
  emulated_devices_used |= 1 << current_device;
  emulated_memory_in_use += size, ++emulated_allocations;
  return kSuccess;
}
int cudaFree(void* address) {
  LOCKED;
  if (is_unsafe_now()) return kUnsafeInCapture;
  finish_device();
  if (auto allocation = allocations.extract(static_cast<char*>(address))) {
    emulated_memory_in_use -= allocation.mapped().size;
  }
  return free(address), kSuccess;
}
int cudaMemGetInfo(size_t* available, size_t* total) {
  return *available = emulated_memory - emulated_memory_in_use, *total = emulated_memory, kSuccess;
}
int cudaMallocHost(void** address, size_t size) {
  LOCKED;
  return is_unsafe_now() ? kUnsafeInCapture : (*address = malloc(size), kSuccess);
}
int cudaFreeHost(void* address) { return free(address), kSuccess; }

// The host's memory is read or written as late as pinned memory would be.
int cudaMemcpyAsync(void* to, const void* from, size_t size, int kind, Stream* stream) {
  LOCKED;
  if (!is_on_current_device(kind == kToDevice ? to : from)) return kInvalid;
  emulated_bytes_copied += size;
  return submit(stream, [=] { size && memcpy(to, from, size); });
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
  LOCKED;
  Node node{kernel, words_of(kernel, arguments), *config};
  if (int status = check_usable(stream)) return status;
  if (stream && stream->capture) {
    return stream->capture->is_spoilt ? kCaptureSpoilt : (stream->capture->graph.push_back(node), kSuccess);
  }
  emulated_stream = reinterpret_cast<long>(stream), ++emulated_launches;
  return submit(stream, [=] { run(node); });
}

int cudaStreamCreateWithFlags(Stream** stream, unsigned flags) {
  LOCKED;
  *stream = new Stream{current_device, flags != kNonBlocking, ++streams_made};
  return streams.insert(*stream), kSuccess;
}
int cudaStreamCreate(Stream** stream) { return cudaStreamCreateWithFlags(stream, 0); }
int cudaStreamDestroy(Stream* stream) {
  LOCKED;
  if (!streams.erase(stream)) return kBadHandle;
  return stream->finish(), delete stream, kSuccess;
}
int cudaStreamSynchronize(Stream* stream) {
  LOCKED;
  int status = submit(stream, [] {});
  if (!status && stream) stream->finish();
  return status;
}
int cudaStreamWaitEvent(Stream*, Event* event, unsigned) {
  LOCKED;
  if (event->stream) event->stream->finish();
  return ++emulated_stream_waits, kSuccess;
}
int cudaStreamIsCapturing(Stream* stream, int* status) {
  LOCKED;
  return *status = streams.count(stream) && stream->capture, kSuccess;
}
int cudaStreamBeginCapture(Stream* stream, CaptureMode mode) {
  {
    LOCKED;
    if (!streams.count(stream) || stream->capture) return kInvalid;
    stream->capture = Capture{mode, std::this_thread::get_id()};
  }
  if (emulated_on_capture) emulated_on_capture();
  return kSuccess;
}
int cudaStreamEndCapture(Stream* stream, Graph** graph) {
  LOCKED;
  Capture capture = *std::exchange(stream->capture, std::nullopt);
  *graph = capture.is_spoilt ? nullptr : new Graph(capture.graph);
  return capture.is_spoilt ? kCaptureSpoilt : kSuccess;
}
int cudaGraphInstantiate(Graph** runnable, Graph* graph) { return *runnable = new Graph(*graph), kSuccess; }
int cudaGraphDestroy(Graph* graph) { return delete graph, kSuccess; }
int cudaGraphExecDestroy(Graph* graph) { return delete graph, kSuccess; }
int cudaGraphLaunch(Graph* graph, Stream* stream) {
  LOCKED;
  emulated_stream = reinterpret_cast<long>(stream), ++emulated_graph_launches;
  return submit(stream, [nodes = *graph] { for (auto& node : nodes) run(node); });
}

int cudaEventCreate(Event** event) { return *event = new Event{}, kSuccess; }
int cudaEventDestroy(Event* event) { return delete event, kSuccess; }
int cudaEventRecord(Event* event, Stream* stream) { return *event = {emulated_launches, stream}, kSuccess; }
int cudaEventElapsedTime(float* milliseconds, Event* start, Event* end) {
  return *milliseconds = end->launches - start->launches, kSuccess;
}

// The driver's own names for the same things, as cuda.h declares them.
#define IN_CONTEXT(call) { return has_context ? call : kNoContext; }
int cuMemAlloc_v2(void** address, size_t size) IN_CONTEXT((size ? cudaMalloc(address, size) : kInvalid))
int cuMemFree_v2(void* address) IN_CONTEXT(cudaFree(address))
int cuMemGetInfo_v2(size_t* available, size_t* total) IN_CONTEXT(cudaMemGetInfo(available, total))
int cuMemcpyHtoDAsync_v2(void* to, void* from, size_t size, Stream* stream)
    IN_CONTEXT(cudaMemcpyAsync(to, from, size, kToDevice, stream))
int cuMemcpyDtoHAsync_v2(void* to, void* from, size_t size, Stream* stream)
    IN_CONTEXT(cudaMemcpyAsync(to, from, size, kToDevice + 1, stream))
int cuStreamCreate(Stream** stream, unsigned flags) IN_CONTEXT(cudaStreamCreateWithFlags(stream, flags))
int cuStreamDestroy_v2(Stream* stream) IN_CONTEXT(cudaStreamDestroy(stream))
int cuStreamSynchronize(Stream* stream) IN_CONTEXT(cudaStreamSynchronize(stream))
int cuStreamGetId(Stream* stream, long* id) IN_CONTEXT((*id = stream ? stream->id : -1 - current_device, kSuccess))
int cuStreamIsCapturing(Stream* stream, int* status) IN_CONTEXT(cudaStreamIsCapturing(stream, status))
int cuStreamBeginCapture_v2(Stream* stream, CaptureMode mode) IN_CONTEXT(cudaStreamBeginCapture(stream, mode))
int cuStreamEndCapture(Stream* stream, Graph** graph) IN_CONTEXT(cudaStreamEndCapture(stream, graph))
int cuGraphInstantiateWithFlags(Graph** runnable, Graph* graph, unsigned long long)
    IN_CONTEXT(cudaGraphInstantiate(runnable, graph))
int cuGraphLaunch(Graph* graph, Stream* stream) IN_CONTEXT(cudaGraphLaunch(graph, stream))
int cuGraphDestroy(Graph* graph) { return cudaGraphDestroy(graph); }
int cuGraphExecDestroy(Graph* graph) { return cudaGraphExecDestroy(graph); }

int cudaEventSynchronize() { return kSuccess; }
int cuModuleUnload() { return kSuccess; }
int cuFuncSetAttribute() { return kSuccess; }

// TVM links against these, and we never need them.
int cuDeviceGetName() { return kInvalid; }
int cuTensorMapEncodeTiled() { return kInvalid; }
int cudaGetDeviceProperties() { return kInvalid; }
int cudaMemcpyPeerAsync() { return kInvalid; }
}
