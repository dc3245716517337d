// What a kernel's source needs to compile for a CPU. driver.cc has the other half.
#pragma once

struct Index {
  unsigned x;
};
struct alignas(16) float4 {
  float x, y, z, w;
};

extern "C" {
Index thread_index(), block_index();
void __syncthreads();
float __shfl_xor_sync(unsigned lanes, float x, int step);
}

#define threadIdx thread_index()
#define blockIdx block_index()
#define __global__
#define __launch_bounds__(...)
#define __shared__ __attribute__((section("shared_memory"))) static
#define __frcp_rn(x) (1 / (x))
#define expf __builtin_expf
#define fmaxf __builtin_fmaxf

// The linker marks the ends of that section, which the driver fills with NaNs before each block.
extern "C" __attribute__((weak, visibility("hidden"))) char __start_shared_memory[],
    __stop_shared_memory[];
extern "C" void find_shared_memory(char** start, char** stop) {
  *start = __start_shared_memory, *stop = __stop_shared_memory;
}
