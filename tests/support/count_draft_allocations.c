/* Preloaded into a server. While $TALLY_FILE exists, it gets a byte for each allocation that the draft-MTP loop makes,
 * directly or through the standard library. What it calls, such as llama_process(), is not counted. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum owner { STANDARD_LIBRARY, LOOP, OTHER };

static enum owner look_up(void *address) {
    Dl_info found;
    const char *name = dladdr(address, &found) && found.dli_sname ? found.dli_sname : "";
    if (strstr(name, "_ZN33common_speculative_impl_draft_mtp") == name) {
        return strstr(name, "mtp5draft") || strstr(name, "mtp7process") || strstr(name, "mtp6accept") ? LOOP : OTHER;
    }
    const int is_standard = !strncmp(name, "_ZNSt", 5) || !strncmp(name, "_ZNKSt", 6) || !strncmp(name, "_ZSt", 4);
    return is_standard ? STANDARD_LIBRARY : OTHER;
}

/* dladdr() is slow. */
static enum owner owner_of(void *address) {
    static _Thread_local struct { void *address; enum owner owner; } known[16381];
    const size_t at = (uintptr_t)address % 16381;
    if (known[at].address != address) {
        known[at].address = address;
        known[at].owner = look_up(address);
    }
    return known[at].owner;
}

/* operator new */
void *_Znwm(size_t bytes) {
    void *frames[16];
    const int depth = access(getenv("TALLY_FILE"), F_OK) == 0 ? backtrace(frames, 16) : 0;
    int frame = 1;
    while (frame < depth && owner_of(frames[frame]) == STANDARD_LIBRARY) {
        ++frame;
    }
    if (frame < depth && owner_of(frames[frame]) == LOOP) {
        const int tally = open(getenv("TALLY_FILE"), O_WRONLY | O_APPEND);
        if (write(tally, "1", 1) != 1) {
            abort();
        }
        close(tally);
    }
    return malloc(bytes ? bytes : 1);
}
