// A stand-in for CUDA's driver, with one real thread for each of a block's.
//
// A module's image is the path of a library, which is the kernel's source compiled for this CPU.
#include <dlfcn.h>
#include <pthread.h>

#include <cstring>
#include <mutex>
#include <thread>
#include <vector>

#include "xla/ffi/api/c_api.h"

struct Index {
  unsigned x;
};

namespace {
constexpr int WARP = 32, INVALID_VALUE = 1, INVALID_CONTEXT = 201, NOT_FOUND = 500;
int the_context, the_stream;
thread_local int pushed;
thread_local unsigned thread, block;
pthread_barrier_t whole_block, warps[32];
float exchanged[1024];
std::mutex one_at_a_time;
XLA_FFI_Handler* launcher;
}  // namespace

extern "C" {

Index thread_index() { return {thread}; }
Index block_index() { return {block}; }
void __syncthreads() { pthread_barrier_wait(&whole_block); }

float __shfl_xor_sync(unsigned, float x, int step) {
  exchanged[thread] = x;
  pthread_barrier_wait(&warps[thread / WARP]);
  x = exchanged[thread ^ step];
  pthread_barrier_wait(&warps[thread / WARP]);
  return x;
}

int cuDriverGetVersion(int* version) { return *version = 12000, 0; }
int cuGetErrorName(int, const char** name) { return *name = "CUDA_ERROR_OF_THE_STAND_IN", 0; }
int cuStreamIsCapturing(void*, int* status) { return *status = 0; }
int cuStreamGetCtx(void* stream, void** context) {
  return *context = &the_context, stream == &the_stream ? 0 : INVALID_VALUE;
}
int cuCtxGetCurrent(void** context) { return *context = &the_context, 0; }
int cuCtxPushCurrent_v2(void* context) {
  return pushed++, context == &the_context ? 0 : INVALID_CONTEXT;
}
int cuCtxPopCurrent_v2(void**) { return pushed--, 0; }

int cuModuleLoadData(void** module, const char* image) {
  if (pushed != 1) return INVALID_CONTEXT;
  return (*module = dlopen(image, RTLD_NOW)) ? 0 : INVALID_VALUE;
}

int cuModuleGetFunction(void** function, void* module, const char* name) {
  return *function = module, dlsym(module, name) ? 0 : NOT_FOUND;
}

int cuLaunchKernel(void* module, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned,
                   unsigned, unsigned, void* stream, void** parameters, void**) {
  if (!blocks || !threads || threads > 1024 || threads % WARP || stream != &the_stream) {
    return INVALID_VALUE;
  }
  std::lock_guard lock(one_at_a_time);
  auto run = (void (*)(void**))dlsym(module, "run");
  char *start, *stop;
  ((void (*)(char**, char**))dlsym(module, "find_shared_memory"))(&start, &stop);
  pthread_barrier_init(&whole_block, nullptr, threads);
  for (auto& warp : warps) pthread_barrier_init(&warp, nullptr, WARP);
  std::vector<std::thread> all;
  for (unsigned n = 0; n < threads; n++) {
    all.emplace_back([=] {
      thread = n;
      for (block = blocks; block--;) {  // Backwards, since a card promises no order.
        if (thread == 0 && start) std::memset(start, 0xff, stop - start);
        __syncthreads();
        run(parameters);
        __syncthreads();
      }
    });
  }
  for (auto& one : all) one.join();
  return 0;
}

void use_launcher(XLA_FFI_Handler* handler) { launcher = handler; }

// XLA's CPU back end calls this in place of the launcher. It adds the stream that a CPU lacks, and
// fills the results with NaNs, so that any which a kernel leaves out shows.
XLA_FFI_Error* handler(XLA_FFI_CallFrame* frame) {
  if (frame->extension_start) return launcher(frame);
  XLA_FFI_Api api = *frame->api;
  api.XLA_FFI_Stream_Get = [](XLA_FFI_Stream_Get_Args* request) -> XLA_FFI_Error* {
    return request->stream = &the_stream, nullptr;
  };
  for (int n = 0; n < frame->rets.size; n++) {
    auto* result = (XLA_FFI_Buffer*)frame->rets.rets[n];
    long bytes = 4;
    for (int axis = 0; axis < result->rank; axis++) bytes *= result->dims[axis];
    std::memset(result->data, 0xff, bytes);
  }
  XLA_FFI_CallFrame with_a_stream = *frame;
  with_a_stream.api = &api;
  with_a_stream.stage = XLA_FFI_ExecutionStage_INITIALIZE;
  if (XLA_FFI_Error* error = launcher(&with_a_stream)) return error;
  with_a_stream.stage = XLA_FFI_ExecutionStage_EXECUTE;
  return launcher(&with_a_stream);
}
}
