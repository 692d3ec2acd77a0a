/* A stand-in for NVIDIA's driver. Its device memory is the host's, and a handler runs its kernels. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, NOT_FOUND = 500, TOO_LARGE = 720 };
enum { MULTIPROCESSORS = 2, MOST_BLOCKS = 64 };

typedef struct {
  const char *ptx, *name;
  unsigned shared_limit;
} function;

int (*on_launch)(const char *ptx, const char *name, const unsigned *sizes, void **parameters);
/* The request of this name fails, once `successes` of them have not. */
char failing[64];
int successes, contexts, live_blocks;
long bytes_in, bytes_out;
static struct {
  uintptr_t start, size;
} blocks[MOST_BLOCKS];

#define REQUEST                                                            \
  if (!contexts) return INVALID_CONTEXT;                                   \
  if (!strcmp(failing, __func__) && !successes--) return OUT_OF_MEMORY

static int is_inside(uintptr_t address, size_t size) {
  for (int at = 0; at < MOST_BLOCKS; at++)
    if (size && blocks[at].start <= address && address + size <= blocks[at].start + blocks[at].size) return 1;
  return 0;
}

int cuInit(unsigned flags) { return flags ? INVALID_VALUE : 0; }
int cuGetErrorName(int status, const char **name) {
  *name = status == OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : NULL;
  return *name ? 0 : INVALID_VALUE;
}
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  *value = MULTIPROCESSORS;
  return attribute == 16 ? 0 : INVALID_VALUE;
}
int cuDevicePrimaryCtxRetain(void **context, int device) { return *context = blocks, 0; }
int cuCtxPushCurrent_v2(void *context) { return context == blocks ? contexts++, 0 : INVALID_CONTEXT; }
int cuCtxPopCurrent_v2(void **context) { return contexts--, 0; }
int cuStreamSynchronize(void *stream) {
  REQUEST;
  return 0;
}

int cuModuleLoadData(const void **module, const void *ptx) {
  REQUEST;
  return *module = ptx, 0;
}
int cuModuleGetFunction(function **found, const char *ptx, const char *name) {
  REQUEST;
  *found = malloc(sizeof **found);
  **found = (function){ptx, name, 48 * 1024};
  return strstr(ptx, name) ? 0 : NOT_FOUND;
}
int cuFuncSetAttribute(function *kernel, int attribute, int value) {
  REQUEST;
  kernel->shared_limit = value;
  return attribute == 8 ? 0 : INVALID_VALUE;
}
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *each, function *kernel, int threads, size_t shared) {
  REQUEST;
  return *each = 1, 0;
}

int cuMemAlloc_v2(uintptr_t *address, size_t size) {
  REQUEST;
  int at = 0;
  while (at < MOST_BLOCKS && blocks[at].size) at++;
  if (!size || at == MOST_BLOCKS) return INVALID_VALUE;
  *address = (uintptr_t)memset(aligned_alloc(256, (size + 255) / 256 * 256), 0xFF, size);
  blocks[at].start = *address, blocks[at].size = size, live_blocks++;
  return 0;
}
int cuMemFree_v2(uintptr_t address) {
  REQUEST;
  for (int at = 0; at < MOST_BLOCKS; at++)
    if (blocks[at].size && blocks[at].start == address)
      return free((void *)address), blocks[at].size = 0, live_blocks--, 0;
  return INVALID_VALUE;
}
int cuMemcpyHtoD_v2(uintptr_t to, const void *from, size_t size) {
  REQUEST;
  return is_inside(to, size) ? memcpy((void *)to, from, size), bytes_in += size, 0 : INVALID_VALUE;
}
int cuMemcpyDtoH_v2(void *to, uintptr_t from, size_t size) {
  REQUEST;
  return is_inside(from, size) ? memcpy(to, (void *)from, size), bytes_out += size, 0 : INVALID_VALUE;
}

int cuLaunchKernel(function *kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, void *stream, void **parameters, void **extra) {
  REQUEST;
  if (extra || shared > kernel->shared_limit) return INVALID_VALUE;
  return on_launch(kernel->ptx, kernel->name, (unsigned[]){gx, gy, gz, bx, by, bz, shared, 0}, parameters);
}
int cuLaunchCooperativeKernel(function *kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                              unsigned by, unsigned bz, unsigned shared, void *stream, void **parameters) {
  REQUEST;
  if (gx * gy * gz > MULTIPROCESSORS) return TOO_LARGE;
  return on_launch(kernel->ptx, kernel->name, (unsigned[]){gx, gy, gz, bx, by, bz, shared, 1}, parameters);
}
