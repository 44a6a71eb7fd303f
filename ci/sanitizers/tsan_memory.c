/* rustc calls these three, and GCC 12's ThreadSanitizer lacks them. It does watch the C library's own. */
#include <string.h>

void *__tsan_memcpy(void *to, const void *from, size_t bytes) { return memcpy(to, from, bytes); }

void *__tsan_memmove(void *to, const void *from, size_t bytes) { return memmove(to, from, bytes); }

void *__tsan_memset(void *to, int value, size_t bytes) { return memset(to, value, bytes); }
