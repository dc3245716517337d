// How XLA calls a kernel, through the C interface that `jax.ffi` registers.
//
// A kernel is a function of `Threads`, and then of one `Array` for each argument and each result.
// XLA's C++ interface would do this too, but takes seconds to compile for each kernel.
#pragma once

#include <sched.h>

#include "metadata.h"

// Hands out a call's buffers in order: the arguments, the results, and last the scratch memory.
struct Buffers {
  const XLA_FFI_CallFrame* frame;
  long taken = 0;

  const XLA_FFI_Buffer* next() {
    long n = taken++, arguments = frame->args.size;
    return (XLA_FFI_Buffer*)(n < arguments ? frame->args.args[n] : frame->rets.rets[n - arguments]);
  }
  const XLA_FFI_Buffer* last() { return (XLA_FFI_Buffer*)frame->rets.rets[frame->rets.size - 1]; }
};

// A buffer of 4-byte numbers, read as `size` items.
template <class Item>
struct Array {
  Item* items;
  const int64_t* sides;
  long size = 4;

  Array() = default;
  explicit Array(Buffers& buffers) {
    const XLA_FFI_Buffer* buffer = buffers.next();
    items = (Item*)buffer->data;
    sides = buffer->dims;
    for (int axis = 0; axis < buffer->rank; axis++) size *= sides[axis];
    size /= sizeof(Item);
  }
  Item& operator[](long n) const { return items[n]; }
};

// COUNT buffers in a row.
template <class Item, int COUNT>
struct Arrays {
  Array<Item> arrays[COUNT ? COUNT : 1];

  explicit Arrays(Buffers& buffers) {
    for (int n = 0; n < COUNT; n++) arrays[n] = Array<Item>(buffers);
  }
  const Array<Item>& operator[](int n) const { return arrays[n]; }
};

struct NoScratch {};

// XLA's own threads, each with a `Scratch`, or several in a row, that XLA has set aside.
template <class Scratch = NoScratch>
class Threads {
 public:
  static constexpr long SCRATCH_BYTES = sizeof(Scratch);

  explicit Threads(Buffers& buffers) : frame_(buffers.frame), scratch_(buffers.last()) {}

  // Calls task(n, scratch) for each n < count. Tasks run in any order, so none may write what
  // another reads or writes. The result is then the same on any number of threads.
  template <class Task>
  void run(long count, Task task) const {
    long helpers = helpers_for(count);
    auto* job = new Job<Task>{task, count, (char*)scratch_->data, scratch_->dims[1], helpers + 1};
    for (long n = 0; n < helpers; n++) {
      XLA_FFI_ThreadPool_Schedule_Args request{XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE,
                                               nullptr, frame_->ctx, Job<Task>::help, job};
      if (failed(frame_->api->XLA_FFI_ThreadPool_Schedule(&request))) job->leave();
    }
    // This thread works too, and waits only for tasks that have begun. So a busy pool is no
    // deadlock.
    job->work();
    while (__atomic_load_n(&job->finished, __ATOMIC_ACQUIRE) < count) sched_yield();
    job->leave();
  }

 private:
  // On the heap, since a helper may start after the call has ended, and find nothing left to do.
  template <class Task>
  struct Job {
    Task task;
    long count;
    char* scratch;
    long scratch_bytes, users, workers = 0, started = 0, finished = 0;

    static long step(long& counter, long by) {
      return __atomic_fetch_add(&counter, by, __ATOMIC_ACQ_REL);
    }
    __attribute__((flatten, noinline)) void work() {
      auto* own = (Scratch*)(scratch + step(workers, 1) * scratch_bytes);
      for (long n; (n = step(started, 1)) < count; step(finished, 1)) task(n, *own);
    }
    void leave() {
      if (step(users, -1) == 1) delete this;
    }
    static void help(void* job) {
      ((Job*)job)->work();
      ((Job*)job)->leave();
    }
  };

  long helpers_for(long count) const {
    int64_t threads = 1;
    XLA_FFI_ThreadPool_NumThreads_Args request{XLA_FFI_ThreadPool_NumThreads_Args_STRUCT_SIZE,
                                               nullptr, frame_->ctx, &threads};
    if (failed(frame_->api->XLA_FFI_ThreadPool_NumThreads(&request))) return 0;
    if (threads > scratch_->dims[0]) threads = scratch_->dims[0];
    if (threads > count) threads = count;
    return threads > 1 ? threads - 1 : 0;
  }

  bool failed(XLA_FFI_Error* error) const {
    XLA_FFI_Error_Destroy_Args request{XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, nullptr, error};
    if (error) frame_->api->XLA_FFI_Error_Destroy(&request);
    return error;
  }

  const XLA_FFI_CallFrame* frame_;
  const XLA_FFI_Buffer* scratch_;
};

template <class... Parameters>
XLA_FFI_Error* handle(void (*kernel)(Parameters...), XLA_FFI_CallFrame* frame) {
  if (gives_metadata(frame)) return nullptr;
  struct InOrder {  // Between braces, unlike between parentheses, arguments are made in order.
    InOrder(void (*kernel)(Parameters...), Parameters... parameters) { kernel(parameters...); }
  };
  Buffers buffers{frame};
  InOrder{kernel, Parameters(buffers)...};
  return nullptr;
}

template <class First, class... Rest>
constexpr long scratch_bytes_of(void (*)(First, Rest...)) {
  return First::SCRATCH_BYTES;
}

// What a library offers. The compiler drops the other kernels of the same file.
#define EXPORT(kernel)                                                                          \
  extern "C" XLA_FFI_Error* handler(XLA_FFI_CallFrame* frame) { return handle(kernel, frame); } \
  extern "C" long scratch_bytes() { return scratch_bytes_of(kernel); }
