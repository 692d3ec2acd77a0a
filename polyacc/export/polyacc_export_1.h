/* What code from `polyacc export` needs at run time, in format 1.
 *
 * All of it is private to the file that includes it, so exported files of any version link together.
 * NVIDIA's driver is loaded at the first call. Define POLYACC_DRIVER to name another library, and
 * POLYACC_ON_ERROR(message) to do something other than abort on an error.
 */
#ifndef POLYACC_EXPORT_1_H
#define POLYACC_EXPORT_1_H

#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#ifndef POLYACC_DRIVER
#define POLYACC_DRIVER "libcuda.so.1"
#endif
#ifndef POLYACC_ON_ERROR
#define POLYACC_ON_ERROR(message) (fprintf(stderr, "%s\n", message), abort())
#endif

/* Generated code keeps some tests that always hold, and some values that nothing reads. */
#pragma GCC diagnostic ignored "-Wtautological-compare"
#pragma GCC diagnostic ignored "-Wtype-limits"
#pragma GCC diagnostic ignored "-Wunused-but-set-variable"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"

#define POLYACC_COUNT(array) ((int)(sizeof(array) / sizeof(array)[0]))

/* ---- The driver, declared here so that building needs no CUDA toolkit. */

typedef unsigned long long polyacc_address;

#define POLYACC_DRIVER_API(X)                                                                            \
  X(cuInit, unsigned)                                                                                    \
  X(cuGetErrorName, int, const char **)                                                                  \
  X(cuDeviceGet, int *, int)                                                                             \
  X(cuDeviceGetAttribute, int *, int, int)                                                               \
  X(cuDevicePrimaryCtxRetain, void **, int)                                                              \
  X(cuCtxPushCurrent_v2, void *)                                                                         \
  X(cuCtxPopCurrent_v2, void **)                                                                         \
  X(cuModuleLoadData, void **, const void *)                                                             \
  X(cuModuleGetFunction, void **, void *, const char *)                                                  \
  X(cuFuncSetAttribute, void *, int, int)                                                                \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor, int *, void *, int, size_t)                             \
  X(cuMemAlloc_v2, polyacc_address *, size_t)                                                            \
  X(cuMemFree_v2, polyacc_address)                                                                       \
  X(cuMemcpyHtoD_v2, polyacc_address, const void *, size_t)                                              \
  X(cuMemcpyDtoH_v2, void *, polyacc_address, size_t)                                                    \
  X(cuStreamSynchronize, void *)                                                                         \
  X(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, \
    void **, void **)                                                                                    \
  X(cuLaunchCooperativeKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,       \
    unsigned, void *, void **)

enum { POLYACC_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8, POLYACC_MULTIPROCESSOR_COUNT = 16 };

static struct {
#define POLYACC_FIELD(name, ...) int (*name)(__VA_ARGS__);
  POLYACC_DRIVER_API(POLYACC_FIELD)
  void *context;
  int multiprocessors;
  /* Why there is no GPU. */
  const char *absence;
} polyacc_cuda;

static pthread_once_t polyacc_opened = PTHREAD_ONCE_INIT;
static pthread_mutex_t polyacc_loading = PTHREAD_MUTEX_INITIALIZER;

/* Device 0 and its primary context, which the CUDA runtime uses too. */
static inline void polyacc_open(void) {
  void *library = dlopen(POLYACC_DRIVER, RTLD_NOW);
  int device = 0;
  polyacc_cuda.absence = "NVIDIA's driver is not installed";
  if (!library) return;
  polyacc_cuda.absence = "NVIDIA's driver is too old";
#define POLYACC_FIND(name, ...) \
  if (!(polyacc_cuda.name = (int (*)(__VA_ARGS__))dlsym(library, #name))) return;
  POLYACC_DRIVER_API(POLYACC_FIND)
  polyacc_cuda.absence = "there is no usable GPU";
  if (polyacc_cuda.cuInit(0) || polyacc_cuda.cuDeviceGet(&device, 0) ||
      polyacc_cuda.cuDeviceGetAttribute(&polyacc_cuda.multiprocessors, POLYACC_MULTIPROCESSOR_COUNT, device) ||
      polyacc_cuda.cuDevicePrimaryCtxRetain(&polyacc_cuda.context, device))
    return;
  polyacc_cuda.absence = NULL;
}

/* ---- A run: one attempt at a call, on the GPU or in order. Any function that takes it may end it. */

typedef struct {
  void *address;
  size_t bytes;
} polyacc_slot;

typedef struct {
  jmp_buf end;
  char reason[512];
  /* It ended on a guard, so other code for the GPU may take the call. */
  bool declined;
  /* Its arrays are empty, so it loses nothing if no code for the GPU takes it. */
  bool is_idle;
  /* It has begun to write the caller's arrays, so no other code can. */
  bool committed;
  /* The context is current, and the slots are in the GPU's memory. */
  bool on_gpu;
  polyacc_slot *slots;
  int slot_count;
  /* In the GPU's memory, if kernels can fault: the fault's number, and three words about it. */
  int64_t *fault_record;
  const char *const *faults;
} polyacc_run;

typedef void polyacc_code(polyacc_run *run, void *call);

__attribute__((noreturn, cold, format(printf, 2, 3))) static inline void
polyacc_stop(polyacc_run *run, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(run->reason, sizeof run->reason, format, values);
  va_end(values);
  longjmp(run->end, 1);
}

static inline void polyacc_check(polyacc_run *run, bool holds, const char *message) {
  if (!holds) polyacc_stop(run, "%s", message);
}

static inline void polyacc_assume(polyacc_run *run, bool holds, const char *assumption) {
  run->declined = !holds;
  if (!holds) polyacc_stop(run, "it was not exported for such a call (%s)", assumption);
}

static inline int64_t polyacc_index(polyacc_run *run, int64_t index, int64_t extent, bool from_end,
                                    const char *axis) {
  if (index >= 0 ? index < extent : from_end && extent > 0 && index >= -extent)
    return index < 0 ? index + extent : index;
  polyacc_stop(run, "%s: index %lld is out of bounds for size %lld", axis, (long long)index, (long long)extent);
}

static inline void polyacc_require(polyacc_run *run, int status, const char *request) {
  const char *name = NULL;
  if (!status) return;
  polyacc_cuda.cuGetErrorName(status, &name);
  polyacc_stop(run, "%s failed with %s", request, name ? name : "an unknown error");
}

#define POLYACC_DRIVE(run, name, ...) polyacc_require(run, polyacc_cuda.name(__VA_ARGS__), #name)

/* ---- Memory */

/* A negative extent counts as 0, and the product saturates. */
static inline size_t polyacc_times(size_t bytes, int64_t extent) {
  size_t product;
  return extent <= 0 ? 0 : __builtin_mul_overflow(bytes, extent, &product) ? SIZE_MAX : product;
}

static inline void polyacc_vacate(polyacc_run *run, polyacc_slot *slot) {
  if (slot->address && run->on_gpu) {
    polyacc_cuda.cuStreamSynchronize(NULL); /* Queued kernels may still use it. */
    polyacc_cuda.cuMemFree_v2((uintptr_t)slot->address);
  } else {
    free(slot->address);
  }
  *slot = (polyacc_slot){NULL, 0};
}

/* Memory that lasts until its slot is asked for more, so that a loop allocates once. */
static inline void *polyacc_reserve(polyacc_run *run, int number, size_t bytes) {
  if (number >= run->slot_count) {
    polyacc_slot *slots = realloc(run->slots, (number + 1) * sizeof *slots);
    polyacc_check(run, slots, "MemoryError: not enough memory");
    for (run->slots = slots; run->slot_count <= number;) slots[run->slot_count++] = (polyacc_slot){NULL, 0};
  }
  polyacc_slot *slot = &run->slots[number];
  if (slot->address && bytes <= slot->bytes) return slot->address;
  polyacc_vacate(run, slot);
  polyacc_address address = 0;
  if (bytes < PTRDIFF_MAX && run->on_gpu) POLYACC_DRIVE(run, cuMemAlloc_v2, &address, bytes ? bytes : 1);
  if (bytes < PTRDIFF_MAX) slot->address = run->on_gpu ? (void *)(uintptr_t)address : malloc(bytes ? bytes : 1);
  polyacc_check(run, slot->address, "MemoryError: not enough memory");
  slot->bytes = bytes;
  return slot->address;
}

/* Waits for the kernels, and ends the run if one has faulted. */
static inline void polyacc_wait(polyacc_run *run) {
  int64_t fault = 0;
  POLYACC_DRIVE(run, cuStreamSynchronize, NULL);
  if (run->fault_record) POLYACC_DRIVE(run, cuMemcpyDtoH_v2, &fault, (uintptr_t)run->fault_record, sizeof fault);
  if (fault) polyacc_stop(run, "%s", run->faults[fault - 1]);
}

static inline void polyacc_read(polyacc_run *run, void *value, const void *element, size_t bytes) {
  polyacc_wait(run);
  POLYACC_DRIVE(run, cuMemcpyDtoH_v2, value, (uintptr_t)element, bytes);
}

static inline void polyacc_write(polyacc_run *run, void *element, const void *value, size_t bytes) {
  POLYACC_DRIVE(run, cuMemcpyHtoD_v2, (uintptr_t)element, value, bytes);
}

/* ---- Kernels, all on the default stream */

typedef struct {
  const char *name;
  int dynamic_shared_bytes;
  bool is_cooperative;
  void *function;
} polyacc_kernel;

typedef struct {
  const char *(*ptx)(void);
  polyacc_kernel *kernels;
  int kernel_count;
  /* What each fault's number means. NULL if no kernel takes a fault record. */
  const char *const *faults;
  void *handle;
  bool was_loaded;
  int status;
} polyacc_module;

/* PTX that the driver has refused is not offered again. */
static inline int polyacc_load(polyacc_module *module) {
  pthread_mutex_lock(&polyacc_loading);
  int status = module->status;
  if (!module->was_loaded) status = polyacc_cuda.cuModuleLoadData(&module->handle, module->ptx());
  for (int at = 0; !module->was_loaded && !status && at < module->kernel_count; at++) {
    polyacc_kernel *kernel = &module->kernels[at];
    status = polyacc_cuda.cuModuleGetFunction(&kernel->function, module->handle, kernel->name);
    if (!status && kernel->dynamic_shared_bytes)
      status = polyacc_cuda.cuFuncSetAttribute(kernel->function, POLYACC_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                               kernel->dynamic_shared_bytes);
  }
  module->was_loaded = true;
  module->status = status;
  pthread_mutex_unlock(&polyacc_loading);
  return status;
}

typedef struct {
  int64_t x, y, z;
} polyacc_size;

static inline void polyacc_launch(polyacc_run *run, const polyacc_kernel *kernel, polyacc_size grid,
                                  polyacc_size block, void **parameters) {
  /* The driver checks the sizes, once they have survived being cut to 32 bits. */
  uint64_t bits = grid.x | grid.y | grid.z | block.x | block.y | block.z;
  polyacc_check(run, bits <= INT32_MAX, "a launch is too large");
  if (!kernel->is_cooperative) {
    POLYACC_DRIVE(run, cuLaunchKernel, kernel->function, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                  kernel->dynamic_shared_bytes, NULL, parameters, NULL);
    return;
  }
  int each = 0;
  POLYACC_DRIVE(run, cuOccupancyMaxActiveBlocksPerMultiprocessor, &each, kernel->function,
                block.x * block.y * block.z, kernel->dynamic_shared_bytes);
  int64_t room = (int64_t)each * polyacc_cuda.multiprocessors;
  POLYACC_DRIVE(run, cuLaunchCooperativeKernel, kernel->function, grid.x < room ? grid.x : room, 1, 1, block.x,
                block.y, block.z, kernel->dynamic_shared_bytes, NULL, parameters);
}

/* ---- A call. The caller's arrays change only once all kernels have succeeded. */

typedef struct {
  const char *name;
  void *host;
  size_t bytes;
  bool needs_contents, is_written;
  char *device;
} polyacc_buffer;

static inline bool polyacc_overlap(const polyacc_buffer *a, const polyacc_buffer *b) {
  uintptr_t here = (uintptr_t)a->host, there = (uintptr_t)b->host;
  return a->bytes && b->bytes && (here <= there ? there - here < a->bytes : here - there < b->bytes);
}

/* The buffers take the first slots, and the fault record the next. */
static inline void polyacc_begin(polyacc_run *run, polyacc_module *module, polyacc_buffer *buffers, int count) {
  for (polyacc_buffer *a = buffers; a < buffers + count; a++)
    for (polyacc_buffer *b = a + 1; b < buffers + count; b++)
      if ((a->is_written || b->is_written) && polyacc_overlap(a, b))
        polyacc_stop(run, "`%s` and `%s` overlap", a->name, b->name);
  pthread_once(&polyacc_opened, polyacc_open);
  if (polyacc_cuda.absence) polyacc_stop(run, "%s", polyacc_cuda.absence);
  POLYACC_DRIVE(run, cuCtxPushCurrent_v2, polyacc_cuda.context);
  run->on_gpu = true;
  polyacc_require(run, polyacc_load(module), "loading the PTX");
  for (int at = 0; at < count; at++) {
    polyacc_buffer *buffer = &buffers[at];
    if (buffer->bytes && !buffer->host) polyacc_stop(run, "`%s` is null", buffer->name);
    buffer->device = polyacc_reserve(run, at, buffer->bytes);
    if (buffer->bytes && buffer->needs_contents) polyacc_write(run, buffer->device, buffer->host, buffer->bytes);
  }
  if ((run->faults = module->faults)) {
    static const int64_t clear[4];
    run->fault_record = polyacc_reserve(run, count, sizeof clear);
    polyacc_write(run, run->fault_record, clear, sizeof clear);
  }
}

static inline void polyacc_commit(polyacc_run *run, const polyacc_buffer *buffers, int count) {
  polyacc_wait(run);
  run->committed = true;
  for (const polyacc_buffer *buffer = buffers; buffer < buffers + count; buffer++)
    if (buffer->bytes && buffer->is_written)
      POLYACC_DRIVE(run, cuMemcpyDtoH_v2, buffer->host, (uintptr_t)buffer->device, buffer->bytes);
}

__attribute__((noinline)) static bool polyacc_reaches_its_end(polyacc_run *run, polyacc_code *code, void *call) {
  if (setjmp(run->end)) return false;
  code(run, call);
  return true;
}

static inline bool polyacc_attempt(polyacc_run *run, polyacc_code *code, void *call) {
  *run = (polyacc_run){.slots = NULL};
  bool succeeded = polyacc_reaches_its_end(run, code, call);
  for (int at = 0; at < run->slot_count; at++) polyacc_vacate(run, &run->slots[at]);
  free(run->slots);
  void *context;
  if (run->on_gpu) polyacc_cuda.cuCtxPopCurrent_v2(&context);
  return succeeded;
}

static inline bool polyacc_is_on(const char *variable) {
  const char *value = getenv(variable);
  return value && value[0] == '1' && !value[1];
}

/* `on_gpu` ends with NULL. The first whose guards hold takes the call, and `in_order` does if that fails. */
static inline void polyacc_serve(const char *name, polyacc_code *const *on_gpu, polyacc_code *in_order,
                                 void *call) {
  static bool has_warned;
  polyacc_run run = {.declined = true};
  char message[2 * sizeof run.reason] = "";
  for (; *on_gpu && run.declined; on_gpu++) {
    if (polyacc_attempt(&run, *on_gpu, call)) return;
    if (!*message || !run.declined)
      snprintf(message, sizeof message, "polyacc: %.200s() %s: %s", name,
               run.committed ? "lost its results" : "cannot run on the GPU", run.reason);
  }
  if (run.declined && run.is_idle) *message = '\0';
  if (run.committed || (*message && polyacc_is_on("POLYACC_STRICT"))) {
    POLYACC_ON_ERROR(message);
    return;
  }
  if (!polyacc_attempt(&run, in_order, call)) {
    POLYACC_ON_ERROR(run.reason);
    return;
  }
  if (*message && !polyacc_is_on("POLYACC_QUIET") && !__atomic_exchange_n(&has_warned, true, __ATOMIC_RELAXED))
    fprintf(stderr, "%s. It ran in order on one CPU core.\n", message);
}

#endif
