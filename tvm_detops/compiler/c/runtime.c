/* What every kernel's entry shares: the checks, the choice of variant, and the call in TVM's packed convention. */

#include <math.h>
#include <string.h>

#include "detops.h"

#define MAX_RANK 5
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* The layouts of DLPack's DLTensor and of tvm-ffi's TVMFFIAny, both of which are stable. */
typedef struct {
  void* data;
  int32_t device_type, device_id, rank;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
} packed_tensor;

typedef struct {
  int32_t type, padding;
  union {
    int64_t integer;
    double real;
    void* pointer;
  } as;
} packed_value;

enum { PACKED_INTEGER = 1, PACKED_REAL = 3, PACKED_TENSOR = 7, DEVICE_CPU = 1 };
enum { CODE_INT, CODE_UINT, CODE_FLOAT };

typedef int packed_function(void*, const packed_value*, int32_t, packed_value*);

/* A kernel reports a failed check of its arguments through this, and then returns non-zero. */
void TVMFFIErrorSetRaisedFromCStrParts(const char* kind, const char** parts, int32_t count) {
  (void)kind, (void)parts, (void)count;
}

enum { INTEGER, REAL, WIDE_REAL, INPUT, OUTPUT };

/* A member of a kernel's struct. An extent is a constant if it is negative, and otherwise the offset of a size. */
typedef struct {
  uint8_t kind, is_optional, code, bits, rank;
  int16_t offset, extents[MAX_RANK];
} argument;

typedef struct {
  const char* name;
  packed_function* function;
} variant;

typedef struct {
  const argument* arguments;
  int count;
  int part_at; /* the position of `part`, which `parts` follows; or -1 */
  int (*check)(const void*), (*check_values)(const void*);
  const variant* (*choose)(const void*);
} kernel;

typedef struct {
  packed_value values[MAX_ARGUMENTS];
  packed_tensor tensors[MAX_ARGUMENTS];
  int64_t shapes[MAX_ARGUMENTS][MAX_RANK];
  size_t bytes[MAX_ARGUMENTS];
  int is_empty, has_sizes;
  int part, parts; /* both 0 for a call that does the whole job */
} call;

/* Stands for a tensor that is not read: an unused one, or any while only the scratch is being sized. */
static const float placeholder[8] __attribute__((aligned(8))) = {1, 1, 1, 1, 1, 1, 1, 1};

static void* pointer_at(const void* args, int offset) {
  void* pointer;
  memcpy(&pointer, (const char*)args + offset, sizeof pointer);
  return pointer;
}

static void pack_tensor(call* c, int i, const void* data, int code, int bits, int rank) {
  c->tensors[i] = (packed_tensor){(void*)data, DEVICE_CPU, 0, rank, code, bits, 1, c->shapes[i], NULL, 0};
  c->values[i].type = PACKED_TENSOR;
  c->values[i].as.pointer = &c->tensors[i];
}

/* Checks the sizes and settings, and packs them with no tensor's address. */
static int pack(const kernel* k, const void* args, call* c) {
  if (!args) return DETOPS_ERROR_NULL;
  if (detops_check_cpu()) return DETOPS_ERROR_CPU;
  memset(c->values, 0, (k->count + 1) * sizeof *c->values);
  c->is_empty = c->has_sizes = 0;
  for (int i = 0; i < k->count; ++i) {
    const argument* one = &k->arguments[i];
    const void* member = (const char*)args + one->offset;
    if (one->kind == INTEGER) {
      c->values[i].type = PACKED_INTEGER;
      c->values[i].as.integer = *(const int32_t*)member;
    } else if (one->kind < INPUT) {
      c->values[i].type = PACKED_REAL;
      c->values[i].as.real = one->kind == REAL ? *(const float*)member : *(const double*)member;
    } else {
      double elements = 1; /* which cannot overflow; an extent of 0 counts as 1, so that the others are bounded too */
      int is_empty = 0;
      for (int axis = 0; axis < one->rank; ++axis) {
        int at = one->extents[axis];
        int32_t extent = at < 0 ? -at : *(const int32_t*)((const char*)args + at);
        if (extent < 0) return DETOPS_ERROR_SIZE;
        elements *= c->shapes[i][axis] = extent ? extent : 1;
        is_empty |= !extent;
        c->has_sizes |= at >= 0 && extent;
      }
      if (elements > INT32_MAX || elements * (one->bits / 8) > (double)PTRDIFF_MAX) return DETOPS_ERROR_SIZE;
      c->bytes[i] = is_empty ? 0 : (size_t)elements * (one->bits / 8);
      c->is_empty |= is_empty && !one->is_optional;
      pack_tensor(c, i, placeholder, one->code, one->bits, one->rank);
    }
  }
  int is_shared = k->part_at >= 0 && c->values[k->part_at + 1].as.integer > 1;
  c->part = is_shared ? c->values[k->part_at].as.integer : 0;
  c->parts = is_shared ? c->values[k->part_at + 1].as.integer : 0;
  /* Only now are the sizes small enough for the kernel's own checks to multiply them. */
  return c->has_sizes ? k->check(args) : 0;
}

/* Given too little scratch, a kernel touches nothing, and its result is minus the words that it needs. */
static int launch(const kernel* k, const void* args, call* c, const void* scratch, size_t words, int64_t* result) {
  const variant* chosen = k->choose(args);
  packed_value returned = {0, 0, {0}};
  if (!chosen) return DETOPS_ERROR_NOT_BUILT;
  c->shapes[k->count][0] = words < INT32_MAX ? words : INT32_MAX;
  pack_tensor(c, k->count, scratch, CODE_INT, 64, 1);
  if (chosen->function(NULL, c->values, k->count + 1, &returned)) return DETOPS_ERROR_INTERNAL;
  *result = returned.as.integer;
  return *result < -INT32_MAX || *result < -(PTRDIFF_MAX / 8) ? DETOPS_ERROR_SIZE : 0;
}

static int64_t scratch_for(const kernel* k, const void* args) {
  call c;
  int64_t result = 0;
  int error = pack(k, args, &c);
  if (!error && !c.is_empty) error = launch(k, args, &c, placeholder, 1, &result);
  return error ? error : c.is_empty ? 0 : 8 * (c.parts - result);
}

static int overlap(const void* one, size_t bytes, const void* other, size_t other_bytes) {
  return (uintptr_t)other - (uintptr_t)one < bytes || (uintptr_t)one - (uintptr_t)other < other_bytes;
}

/* Gives the tensors their addresses. The outputs come last, so each is compared with all before it. */
static int attach(const kernel* k, const void* args, call* c, const void* scratch, size_t scratch_bytes) {
  int attached[MAX_ARGUMENTS], count = 0, is_overlapping = 0;
  for (int i = 0; i < k->count; ++i) {
    const argument* one = &k->arguments[i];
    if (one->kind < INPUT || !c->bytes[i]) continue;
    void* data = c->tensors[i].data = pointer_at(args, one->offset);
    if (!data) return DETOPS_ERROR_NULL;
    if ((uintptr_t)data & (one->bits / 8 - 1)) return DETOPS_ERROR_ALIGNMENT;
    is_overlapping |= scratch && scratch_bytes && overlap(data, c->bytes[i], scratch, scratch_bytes);
    for (int j = 0; one->kind == OUTPUT && j < count; ++j)
      is_overlapping |= overlap(data, c->bytes[i], c->tensors[attached[j]].data, c->bytes[attached[j]]);
    attached[count++] = i;
  }
  return is_overlapping ? DETOPS_ERROR_ARGUMENT : 0;
}

/* A digest of all that the parts of one job must have in common, which is never 0. */
static uint64_t job_stamp(const kernel* k, const call* c) {
  uint64_t stamp = (uintptr_t)k;
#define MIX(value) stamp = ((stamp << 5 | stamp >> 59) ^ (uint64_t)(value)) * 0x9E3779B97F4A7C15u
  for (int i = 0; i < k->count; ++i) {
    if (k->arguments[i].kind >= INPUT) {
      MIX((uintptr_t)c->tensors[i].data);
      MIX(c->bytes[i]);
    } else if (i != k->part_at) {
      MIX(c->values[i].as.integer);
    }
  }
  return stamp | 1;
}

/* The finishing call trusts what the parts left. So the scratch starts with a word for each, which it stamps. */
static int launch_part(const kernel* k, const void* args, call* c, uint64_t* stamps, size_t words, int64_t* result) {
  uint64_t stamp = job_stamp(k, c);
  for (int part = 0; c->part == c->parts && part < c->parts; ++part)
    if (stamps[part] != stamp) return DETOPS_ERROR_ARGUMENT;
  int error = launch(k, args, c, stamps + c->parts, words - c->parts, result);
  if (error || *result < 0) return error;
  if (c->part < c->parts) stamps[c->part] = stamp;
  else memset(stamps, 0, c->parts * sizeof *stamps);
  return 0;
}

static int64_t run(const kernel* k, const void* args, void* scratch, size_t scratch_bytes) {
  call c;
  int64_t result;
  int error = pack(k, args, &c);
  if (!error) error = attach(k, args, &c, scratch, scratch_bytes);
  if (!error && c.has_sizes) error = k->check_values(args);
  if (error) return error;
  if (c.is_empty) {
    for (int i = 0; i < k->count && c.part == c.parts; ++i)
      if (k->arguments[i].kind == OUTPUT && c.bytes[i]) memset(c.tensors[i].data, 0, c.bytes[i]);
    return 0;
  }
  if (scratch_bytes / 8 <= (size_t)c.parts) return DETOPS_ERROR_SCRATCH;
  if (!scratch) return DETOPS_ERROR_NULL;
  if ((uintptr_t)scratch % DETOPS_SCRATCH_ALIGNMENT) return DETOPS_ERROR_ALIGNMENT;
  size_t words = scratch_bytes / 8;
  error = c.parts ? launch_part(k, args, &c, scratch, words, &result) : launch(k, args, &c, scratch, words, &result);
  return error ? error : result < 0 ? DETOPS_ERROR_SCRATCH : result;
}

static const char* variant_for(const kernel* k, const void* args) {
  const variant* chosen = args ? k->choose(args) : NULL;
  return chosen ? chosen->name : NULL;
}

const char* detops_strerror(int64_t result) {
  switch (result) {
    case DETOPS_ERROR_NULL: return "a pointer that is needed is NULL";
    case DETOPS_ERROR_SIZE: return "a size is negative or over its limit";
    case DETOPS_ERROR_ARGUMENT: return "a setting or an index is out of range, or arguments do not agree";
    case DETOPS_ERROR_SCRATCH: return "the scratch is too small";
    case DETOPS_ERROR_ALIGNMENT: return "the scratch or a tensor is not aligned";
    case DETOPS_ERROR_CPU: return "this CPU lacks a feature that " DETOPS_TARGET " needs:" CPU_FEATURES;
    case DETOPS_ERROR_NOT_BUILT: return "this library holds no variant of the kernel for these sizes";
    case DETOPS_ERROR_INTERNAL: return "the kernel refused its arguments, which is a bug in libdetops";
    default: return result < 0 ? "unknown error" : "no error";
  }
}
