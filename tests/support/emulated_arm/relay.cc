// Writes a call's buffers to a file, has the Arm PROGRAM work on that, and reads the results back.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "metadata.h"

extern "C" XLA_FFI_Error* handler(XLA_FFI_CallFrame* frame) {
  if (gives_metadata(frame)) return nullptr;
  char path[] = PROGRAM ".XXXXXX", command[2 * sizeof path + 32];
  FILE* file = fdopen(mkstemp(path), "w+");
  int64_t arguments = frame->args.size, count = arguments + frame->rets.size;
  auto each = [&](auto move) {
    rewind(file);
    move(&arguments, 8), move(&count, 8);
    for (long n = 0; n < count; n++) {
      auto* buffer =
          (XLA_FFI_Buffer*)(n < arguments ? frame->args.args[n] : frame->rets.rets[n - arguments]);
      long bytes = 4;
      for (int axis = 0; axis < buffer->rank; axis++) bytes *= buffer->dims[axis];
      move(&buffer->rank, 8), move(buffer->dims, 8 * buffer->rank);
      move(buffer->data, bytes, n >= arguments);
      fseek(file, -bytes & 7, SEEK_CUR);
    }
  };
  each([&](void* from, long bytes, bool = false) { fwrite(from, 1, bytes, file); });
  fflush(file);
  snprintf(command, sizeof command, "qemu-aarch64 '%s' '%s'", PROGRAM, path);
  if (system(command)) abort();
  each([&](void* to, long bytes, bool is_a_result = false) {
    if (!is_a_result) fseek(file, bytes, SEEK_CUR);
    if (is_a_result && fread(to, 1, bytes, file) != bytes) abort();
  });
  fclose(file), unlink(path);
  return nullptr;
}
