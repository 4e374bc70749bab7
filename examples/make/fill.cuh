// Both CUDA sources use this template. Each launches it from its own images.
#pragma once

template <class T>
__global__ void fill_kernel(T* out, T value) {
  *out = value;
}

template <class T>
const char* fill(T value) {
  T* out = nullptr;
  cudaError_t error = cudaMalloc(&out, sizeof(T));
  if (error == cudaSuccess) {
    fill_kernel<<<1, 1>>>(out, value);
    error = cudaGetLastError();
    cudaFree(out);
  }
  return cudaGetErrorString(error);
}
