#pragma once
/* No input or output is compiled. These names let the refusal say so. */
#include <stddef.h>
typedef long ssize_t;
typedef struct __file FILE;
extern FILE *stdin, *stdout, *stderr;
#define EOF (-1)
