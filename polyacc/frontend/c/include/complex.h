#pragma once
/* Complex types are refused. These names let the refusal say so. */
#define complex _Complex
#define I 1.0iF
