// How XLA calls a kernel, through the C interface that `jax.ffi` registers.
//
// A kernel is a function of `Threads`, and then of one `Array` for each argument and each result.
// XLA's C++ interface would do this too, but takes seconds to compile for each kernel.
#pragma once

#include <sched.h>

#include "metadata.h"

// Hands out a call's buffers in order: the number of threads, the arguments and the results.
struct Buffers {
  const XLA_FFI_CallFrame* frame;
  long taken = 0;

  const XLA_FFI_Buffer* next() {
    long n = taken++, arguments = frame->args.size;
    return (XLA_FFI_Buffer*)(n < arguments ? frame->args.args[n] : frame->rets.rets[n - arguments]);
  }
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

constexpr long CACHE_LINE = 64;

struct NoScratch {};

// XLA's own threads.
class Threads {
 public:
  explicit Threads(Buffers& buffers) : frame_(buffers.frame), count_(*(int*)buffers.next()->data) {
    int64_t in_pool = 1;
    XLA_FFI_ThreadPool_NumThreads_Args request{XLA_FFI_ThreadPool_NumThreads_Args_STRUCT_SIZE,
                                               nullptr, frame_->ctx, &in_pool};
    if (count_ > 1 && failed(frame_->api->XLA_FFI_ThreadPool_NumThreads(&request))) in_pool = 1;
    if (count_ > in_pool) count_ = in_pool > 1 ? in_pool : 1;
  }

  long count() const { return count_; }

  // Calls task(n, scratch) for each n < count. Tasks run in any order, so none may write what
  // another reads or writes. The result is then the same on any number of threads.
  // Each thread has a `Scratch` of its own, or several in a row.
  template <class Scratch = NoScratch, class Task>
  void run(long count, Task task, long scratches = 1) const {
    if (count < 1) return;
    long helpers = (count < count_ ? count : count_) - 1;
    auto* job = new Job<Scratch, Task>{task, count, scratches, helpers + 1};
    for (long n = 0; n < helpers; n++) {
      XLA_FFI_ThreadPool_Schedule_Args request{XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE,
                                               nullptr, frame_->ctx, Job<Scratch, Task>::help, job};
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
  template <class Scratch, class Task>
  struct Job {
    Task task;
    long count, scratches, users, started = 0, finished = 0;

    static long step(long& counter, long by) {
      return __atomic_fetch_add(&counter, by, __ATOMIC_ACQ_REL);
    }
    __attribute__((flatten, noinline)) void work() {
      char* memory = new char[scratches * sizeof(Scratch) + CACHE_LINE];
      auto* own = (Scratch*)(memory + -(unsigned long)memory % CACHE_LINE);
      for (long n; (n = step(started, 1)) < count; step(finished, 1)) task(n, *own);
      delete[] memory;
    }
    void leave() {
      if (step(users, -1) == 1) delete this;
    }
    static void help(void* job) {
      ((Job*)job)->work();
      ((Job*)job)->leave();
    }
  };

  bool failed(XLA_FFI_Error* error) const {
    XLA_FFI_Error_Destroy_Args request{XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, nullptr, error};
    if (error) frame_->api->XLA_FFI_Error_Destroy(&request);
    return error;
  }

  const XLA_FFI_CallFrame* frame_;
  long count_;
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

// What a library offers. The compiler drops the other kernels of the same file.
#define EXPORT(kernel) \
  extern "C" XLA_FFI_Error* handler(XLA_FFI_CallFrame* frame) { return handle(kernel, frame); }
