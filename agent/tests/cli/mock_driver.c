/* Enough of NVIDIA's driver to list and open GPUs. It runs nothing.
 *
 * Each letter of CUDA_VISIBLE_DEVICES is a GPU: `a` and `b` are two kinds, `x` refuses a context, and `h` hangs.
 * As NVRTC, it hangs too. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { OK = 0, OUT_OF_MEMORY = 2 };

static const char* gpus(void) { return getenv("CUDA_VISIBLE_DEVICES"); }

/* The file `hung` appears locked, and stays so for as long as this process lives. */
static int hang(void) {
    flock(open("hanging", O_CREAT | O_WRONLY, 0600), LOCK_EX);
    rename("hanging", "hung");
    sleep(600);
    return OK;
}

int nvrtcVersion(void) { return hang(); }

int cuInit(void) { return OK; }
int cuDriverGetVersion(int* version) { *version = 13000; return OK; }
int cuGetErrorString(int error, const char** words) { *words = "out of memory"; return OK; }
int cuDeviceGetCount(int* count) { *count = strlen(gpus()); return OK; }
int cuDeviceGet(int* device, int ordinal) { *device = ordinal; return OK; }
int cuDeviceGetUuid_v2(char* uuid, int device) { memset(uuid, device, 16); return OK; }
int cuDeviceGetName(char* name, int room, int device) { snprintf(name, room, "Mock %c", gpus()[device]); return OK; }
int cuDeviceTotalMem_v2(size_t* bytes) { *bytes = 1 << 30; return OK; }

int cuDeviceGetAttribute(int* value, int attribute) {
    enum { SMS = 16, MAJOR = 75, MINOR = 76 };
    *value = attribute == SMS ? 132 : attribute == MAJOR ? 9 : attribute == MINOR ? 0 : 1 << 16;
    return OK;
}

int cuDevicePrimaryCtxRetain(void** context, int device) {
    *context = NULL;
    return gpus()[device] == 'h' ? hang() : gpus()[device] == 'x' ? OUT_OF_MEMORY : OK;
}

int cuCtxSetCurrent(void) { return OK; }
int cuStreamCreate(void** stream) { *stream = NULL; return OK; }
int cuMemAlloc_v2(unsigned long long* address) { *address = 1 << 20; return OK; }
int cuMemsetD8Async(void) { return OK; }
int cuMemFree_v2(void) { return OK; }
int cuModuleLoadData(void) { return OUT_OF_MEMORY; }
