// Launches one kernel for a sanitizer: watched LIBRARY BLOCKS THREADS SIZE...
#include <cstdlib>

#include "driver.cc"

int main(int count, char** words) {
  std::vector<std::vector<float>> buffers;
  std::vector<float*> starts;
  std::vector<void*> parameters;
  for (int n = 4; n < count; n++) buffers.emplace_back(std::atol(words[n]), 0.5f);
  for (auto& buffer : buffers) starts.push_back(buffer.data());
  for (auto& start : starts) parameters.push_back(&start);
  return cuLaunchKernel(dlopen(words[1], RTLD_NOW), std::atoi(words[2]), 1, 1, std::atoi(words[3]),
                        1, 1, 0, &the_stream, parameters.data(), nullptr);
}
