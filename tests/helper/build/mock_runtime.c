// Stands in for the CUDA runtime, to show which fat binary each launch reaches.
//
//   mock_runtime LIBRARY... -- FUNCTION...
//
// It loads the libraries, calls each `int FUNCTION(void*)` and prints what happens. Each fat binary
// is written to <n>.fatbin, and the inputs of a device link to <n>.<m>.fatbin.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  int magic, version;
  const char* data;
  const char** inputs;  // in version 2
} Wrapper;
typedef struct {
  int number, first_arch;
} Module;
typedef struct {
  const void* address;
  const char* name;
  const Module* module;
  int configured;
} Symbol;

static Symbol symbols[4096];
static int symbol_count, module_count;

static void save(const char* fatbin, int number, int input) {
  char name[64];
  snprintf(name, sizeof name, input < 0 ? "%d.fatbin" : "%d.%d.fatbin", number, input);
  FILE* file = fopen(name, "wb");
  fwrite(fatbin, 1, 16 + *(const uint64_t*)(fatbin + 8), file);
  fclose(file);
}

// Of several registrations of one address, the first holds.
static Symbol* find(const void* address) {
  for (int i = 0; i < symbol_count; ++i) {
    if (symbols[i].address == address) return &symbols[i];
  }
  fprintf(stderr, "%p is not registered\n", address);
  exit(1);
}

static int report(const char* event, const void* address) {
  const Symbol* symbol = find(address);
  printf("%s %s %d %d\n", event, symbol->name, symbol->module->number, symbol->configured);
  return 0;
}

Module* __cudaRegisterFatBinary(const Wrapper* wrapper) {
  Module* module = malloc(sizeof *module);
  *module = (Module){module_count++, *(const int*)(wrapper->data + 16 + 28)};
  save(wrapper->data, module->number, -1);
  for (int i = 0; wrapper->version == 2 && wrapper->inputs[i]; ++i) {
    save(wrapper->inputs[i], module->number, i);
  }
  return module;
}

void __cudaRegisterFunction(const Module* module, const void* address, const char* name) {
  symbols[symbol_count++] = (Symbol){address, name, module, 0};
}

void __cudaRegisterVar(const Module* module, const void* address, const char* name) {
  __cudaRegisterFunction(module, address, name);
}

int __cudaGetKernel(const void** kernel, const void* address) { return *kernel = address, 0; }
int __cudaLaunchKernel(const void* kernel) { return report("launch", kernel); }
int cudaLaunchKernel(const void* kernel) { return report("launch", kernel); }
int cudaMemcpyToSymbol(const void* variable) { return report("copy", variable); }
int cudaFuncSetAttribute(const void* kernel) { return find(kernel)->configured = 1, 0; }

int cudaFuncGetAttributes(int* attributes, const void* kernel) {
  enum { kPtxVersion = 8 };  // after three size_t and two int
  return attributes[kPtxVersion] = find(kernel)->module->first_arch, 0;
}

int cudaGetDevice(int* device) { return *device = 0; }
int cudaGetDeviceCount(int* count) { return *count = 1, 0; }
int cudaDeviceGetAttribute(int* value) { return *value = 1024, 0; }
int cudaMalloc(void** memory, size_t size) { return *memory = malloc(size), 0; }

#define DOES_NOTHING(name) \
  int name(void) { return 0; }
DOES_NOTHING(__cudaRegisterFatBinaryEnd)
DOES_NOTHING(__cudaUnregisterFatBinary)
DOES_NOTHING(__cudaPushCallConfiguration)
DOES_NOTHING(__cudaPopCallConfiguration)
DOES_NOTHING(cudaFree)
DOES_NOTHING(cudaGetLastError)
DOES_NOTHING(cudaMemcpyAsync)
DOES_NOTHING(cudaPeekAtLastError)
DOES_NOTHING(cudaStreamSynchronize)

int main(int count, char** arguments) {
  static char memory[1024];
  while (strcmp(*++arguments, "--")) {
    if (!dlopen(*arguments, RTLD_LAZY | RTLD_GLOBAL)) return puts(dlerror()), 1;
  }
  while (*++arguments) {
    int (*function)(void*) = dlsym(RTLD_DEFAULT, *arguments);
    if (!function) return puts(dlerror()), 1;
    const int result = function(memory);
    printf("return %s %d\n", *arguments, result);
  }
}
