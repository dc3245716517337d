// Runs a kernel on one thread, on the buffers that `relay.cc` has written, in place.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int, char** words) {
  int file = open(words[1], O_RDWR);
  long length = lseek(file, 0, SEEK_END);
  auto* next = (int64_t*)mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  long arguments = *next++, count = *next++;
  void** buffers = new void*[count];
  for (long n = 0; n < count; n++) {
    auto* buffer = new XLA_FFI_Buffer{};
    buffer->rank = *next++, buffer->dims = next;
    long numbers = 1;
    for (int axis = 0; axis < buffer->rank; axis++) numbers *= *next++;
    buffer->data = next, next += (numbers + 1) / 2;
    if (n == 0) *(int*)buffer->data = 1;
    buffers[n] = buffer;
  }
  XLA_FFI_CallFrame frame{};
  frame.args.size = arguments, frame.args.args = buffers;
  frame.rets.size = count - arguments, frame.rets.rets = buffers + arguments;
  return handler(&frame) != nullptr;
}
