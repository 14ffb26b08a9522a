// Calls any kernel once: replay LIBRARY SYMBOL. replay.py writes the arguments to stdin, and reads the result and
// then the output tensors from stdout. Tensors end at an unreadable page, and scratch is dirty.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <tvm/ffi/c_api.h>
#include <unistd.h>

enum { MOST_ARGUMENTS = 96, MOST_AXES = 8, DIRT = 0x7B };
enum { INTEGER, FLOAT, INPUT, OUTPUT };

typedef struct {
  int64_t kind, value;  // a scalar's bits, or a tensor's size in bytes
  int64_t type_code, type_bits, axes, shape[MOST_AXES];
} Header;

static Header headers[MOST_ARGUMENTS];
static DLTensor tensors[MOST_ARGUMENTS];
static TVMFFIAny arguments[MOST_ARGUMENTS];

static void fail(const char* why) {
  fprintf(stderr, "%s\n", why);
  exit(1);
}

__attribute__((visibility("default"))) void TVMFFIErrorSetRaisedFromCStrParts(const char* kind, const char** parts,
                                                                              int32_t count) {
  for (int i = 0; i < count; ++i) fputs(parts[i] ? parts[i] : "", stderr);
  fail(kind);
}

// QEMU's trace names this function, which tells where a call begins and ends.
__attribute__((noinline)) void trace_mark(void) { __asm__ volatile("" ::: "memory"); }

static void* guarded(size_t size) {
  size_t page = sysconf(_SC_PAGESIZE), room = (size + page - 1) / page * page;
  char* memory = mmap(NULL, room + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED || mprotect(memory + page, room, PROT_READ | PROT_WRITE)) fail("out of memory");
  return memory + page + room - size;
}

static void* pass_tensor(int index) {
  Header* header = &headers[index];
  DLDataType type = {header->type_code, header->type_bits, 1};
  tensors[index] = (DLTensor){guarded(header->value), {kDLCPU, 0}, header->axes, type, header->shape, NULL, 0};
  arguments[index].type_index = kTVMFFIDLTensorPtr;
  arguments[index].v_ptr = &tensors[index];
  return tensors[index].data;
}

static int64_t call(TVMFFISafeCallType kernel, int count, int64_t scratch_words) {
  headers[count] = (Header){INPUT, scratch_words * 8, kDLInt, 64, 1, {scratch_words}};
  memset(pass_tensor(count), DIRT, scratch_words * 8);
  TVMFFIAny result = {0};
  trace_mark();
  int status = kernel(NULL, arguments, count + 1, &result);
  trace_mark();
  if (status) fail("the kernel failed");
  return result.v_int64;
}

int main(int argc, char** argv) {
  if (argc != 3) fail("usage: replay LIBRARY SYMBOL");
  void* library = dlopen(argv[1], RTLD_NOW);
  TVMFFISafeCallType kernel = library ? (TVMFFISafeCallType)dlsym(library, argv[2]) : NULL;
  if (!kernel) fail(dlerror());

  int count = 0;
  for (; fread(&headers[count], sizeof(Header), 1, stdin); ++count) {
    Header* header = &headers[count];
    if (count + 1 == MOST_ARGUMENTS) fail("too many arguments");
    if (header->kind < INPUT) {
      arguments[count].type_index = header->kind == INTEGER ? kTVMFFIInt : kTVMFFIFloat;
      arguments[count].v_int64 = header->value;
    } else if (fread(pass_tensor(count), 1, header->value, stdin) != (size_t)header->value) {
      fail("a tensor is cut short");
    }
  }

  int64_t result = call(kernel, count, 1);
  if (result < 0) result = call(kernel, count, -result);
  fwrite(&result, sizeof result, 1, stdout);
  for (int i = 0; i < count; ++i)
    if (headers[i].kind == OUTPUT) fwrite(tensors[i].data, 1, headers[i].value, stdout);
  return 0;
}
