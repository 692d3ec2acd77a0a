/* Reads each file named on the command line into a buffer, calls polyacc_entry, and writes them back.
   The last is a double, which receives the seconds that the call took. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

void polyacc_entry(void **data, long *sizes);

int main(int argc, char **argv) {
  void *data[argc];
  long sizes[argc];
  FILE *files[argc];
  for (int at = 0; at < argc - 1; at++) {
    FILE *file = files[at] = fopen(argv[at + 1], "r+b");
    if (!file || fseek(file, 0, SEEK_END)) return 1;
    sizes[at] = ftell(file);
    rewind(file);
    /* The function may assume a vector's alignment. */
    data[at] = aligned_alloc(64, (sizes[at] / 64 + 1) * 64);
    if (!data[at] || fread(data[at], 1, sizes[at], file) != (size_t)sizes[at]) return 1;
  }
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  polyacc_entry(data, sizes);
  clock_gettime(CLOCK_MONOTONIC, &end);
  *(double *)data[argc - 2] = (end.tv_sec - start.tv_sec) + 1e-9 * (end.tv_nsec - start.tv_nsec);
  for (int at = 0; at < argc - 1; at++) {
    rewind(files[at]);
    if (fwrite(data[at], 1, sizes[at], files[at]) != (size_t)sizes[at] || fclose(files[at])) return 1;
  }
  return 0;
}
