// How XLA launches a CUDA kernel: a handler of the C interface that `jax.ffi` registers.
//
// Its one attribute names a kernel, whose parameters are the call's arguments and then its results.
// The few functions of the driver are declared here, so that compiling this needs no CUDA toolkit.
#include <dlfcn.h>

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "metadata.h"

namespace {

using Handle = void*;  // Of a context, a stream, a module or a function.

// Each gives 0, or the number of an error.
struct {
  int (*error_name)(int error, const char** name);
  int (*is_capturing)(Handle stream, int* status);
  int (*context_of)(Handle stream, Handle* context);
  int (*current_context)(Handle* context);
  int (*push_context)(Handle context);
  int (*pop_context)(Handle* context);
  int (*load_module)(Handle* module, const void* image);
  int (*find_function)(Handle* function, Handle module, const char* name);
  int (*launch)(Handle function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned,
                unsigned, unsigned shared_bytes, Handle stream, void** parameters, void** extra);
} driver;

struct Kernel {
  std::string image;
  unsigned blocks, threads;
  std::map<Handle, Handle> functions;  // By context, of which each device has one.
};

std::mutex guard;
std::map<std::string, Kernel> kernels;

// Loading may wait for the device, so it happens outside the lock, which other devices need.
int load(const std::string& name, Kernel& kernel, Handle context, Handle* function) {
  {
    std::lock_guard lock(guard);
    if ((*function = kernel.functions[context])) return 0;
  }
  Handle module;
  if (int error = driver.load_module(&module, kernel.image.data())) return error;
  if (int error = driver.find_function(function, module, name.c_str())) return error;
  std::lock_guard lock(guard);
  kernel.functions[context] = *function;
  return 0;
}

int launch(const XLA_FFI_CallFrame& frame, const Kernel& kernel, Handle function, Handle stream) {
  std::vector<void*> parameters;
  for (long n = 0; n < frame.args.size + frame.rets.size; n++) {
    void* buffer = n < frame.args.size ? frame.args.args[n] : frame.rets.rets[n - frame.args.size];
    parameters.push_back(&static_cast<XLA_FFI_Buffer*>(buffer)->data);
  }
  return driver.launch(function, kernel.blocks, 1, 1, kernel.threads, 1, 1, 0, stream,
                       parameters.data(), nullptr);
}

// XLA calls once before a program starts. Loading then cannot stall an exchange between devices.
int load_and_launch(const XLA_FFI_CallFrame& frame, const std::string& name, Kernel& kernel,
                    Handle stream) {
  int is_capturing;
  Handle context, function;
  if (int error = driver.is_capturing(stream, &is_capturing)) return error;
  // A stream that is being captured into a graph may not be asked for its context.
  int error = is_capturing ? driver.current_context(&context) : driver.context_of(stream, &context);
  if (error || (error = driver.push_context(context))) return error;
  error = load(name, kernel, context, &function);
  if (!error && frame.stage == XLA_FFI_ExecutionStage_EXECUTE) {
    error = launch(frame, kernel, function, stream);
  }
  driver.pop_context(&context);
  return error;
}

XLA_FFI_Error* failure(const XLA_FFI_CallFrame& frame, const std::string& message) {
  XLA_FFI_Error_Create_Args request{XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, message.c_str(),
                                    XLA_FFI_Error_Code_INTERNAL};
  return frame.api->XLA_FFI_Error_Create(&request);
}

}  // namespace

extern "C" XLA_FFI_Error* handler(XLA_FFI_CallFrame* frame) {
  if (gives_metadata(frame, XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE)) return nullptr;
  auto* attribute = static_cast<XLA_FFI_ByteSpan*>(frame->attrs.attrs[0]);
  std::string name(attribute->ptr, attribute->len);
  std::unique_lock lock(guard);
  auto found = kernels.find(name);
  if (found == kernels.end()) return failure(*frame, name + " was not compiled for this GPU");
  lock.unlock();

  XLA_FFI_Stream_Get_Args request{XLA_FFI_Stream_Get_Args_STRUCT_SIZE, nullptr, frame->ctx,
                                  nullptr};
  if (XLA_FFI_Error* error = frame->api->XLA_FFI_Stream_Get(&request)) return error;
  int error = load_and_launch(*frame, name, found->second, request.stream);
  if (!error) return nullptr;
  const char* cause = nullptr;
  driver.error_name(error, &cause);
  return failure(*frame, name + ": " + (cause ? cause : "an unknown error of the driver"));
}

// Takes the driver's library, as `dlopen` gives it. Says whether it has all the functions.
extern "C" bool use_driver(void* library) {
  auto find = [=](auto& function, const char* name) {
    return function = reinterpret_cast<decltype(+function)>(dlsym(library, name));
  };
  return find(driver.error_name, "cuGetErrorName") &&
         find(driver.is_capturing, "cuStreamIsCapturing") &&
         find(driver.context_of, "cuStreamGetCtx") &&
         find(driver.current_context, "cuCtxGetCurrent") &&
         find(driver.push_context, "cuCtxPushCurrent_v2") &&
         find(driver.pop_context, "cuCtxPopCurrent_v2") &&
         find(driver.load_module, "cuModuleLoadData") &&
         find(driver.find_function, "cuModuleGetFunction") && find(driver.launch, "cuLaunchKernel");
}

extern "C" void add_kernel(const char* name, const char* image, int bytes, int blocks,
                           int threads) {
  std::lock_guard lock(guard);
  kernels.try_emplace(name, Kernel{std::string(image, bytes), unsigned(blocks), unsigned(threads)});
}
