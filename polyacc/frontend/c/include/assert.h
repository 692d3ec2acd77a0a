#undef assert
#ifdef NDEBUG
#define assert(condition) ((void)0)
#else
void __polyacc_assert(_Bool);
#define assert(condition) __polyacc_assert(condition)
#endif
#define static_assert _Static_assert
