// A stand-in for the OpenCL library, which shows PoCL's devices as other hardware. It defines only the calls
// that it changes; the rest are found in the real library, which it links to.
//
//   cc -shared -fPIC -o mock.so $PWD/mock_opencl.c -Wl,--no-as-needed -l:libOpenCL.so.1 -ldl
//   OPENCL_DYLIB_PATH=./mock.so MOCK_DEVICES="gpu units=96; gpu discrete buffer=4096" tensorsh
//
// MOCK_DEVICES holds each device's settings, with a `;` between devices.
//
//   gpu, discrete       it is a GPU; it has memory of its own
//   units=N, mhz=N      its compute units and its clock
//   embedded, int64     it has the embedded profile, and so no `long`; it has `long` all the same
//   no_fp64             it has no `double`
//   nvidia=N            it has NVIDIA's compute capability N / 10, with the tensor cores of *mma_emulation.cl
//   memory=N, buffer=N  the bytes of global memory and of the largest buffer that it reports
//   local=N, align=N    its bytes of local memory; the bytes that its buffers are aligned to
//   free=N              a launch fails while the buffers that exist take more bytes than this
//   group=N             the device's limit on a work-group
//   kernel_group=N      each kernel's limit on a work-group
//   lenient             launches may pass the kernel's limit, as on NVIDIA's driver
//   exclusive           the first process to make a context keeps all others out
//   no_queue            no command queue can be made
//   reject=TEXT         a program that holds this text does not build; with `!TEXT`, one that lacks it
//   stall=TEXT          its build never ends
//   crash=TEXT          its build kills the process
//   delay=N             each build from source takes this many milliseconds more
//   log=FILE            gets a line `PID build` for each of those, and `PID launch X` with each local size
//   allocations=FILE    gets a line `PID N` for each new buffer of N bytes; the first device's setting serves all
//   replace=OLD>NEW     programs are built with NEW for each OLD; the first device's setting serves all
//   timer=HOW           profiling gives `zero`, `backwards`, `huge` or `tiny` times, or an `error`

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

// From the specification's cl.h, so that no header need be installed.
enum {
    OUT_OF_RESOURCES = -5, MEM_OBJECT_ALLOCATION_FAILURE = -4, PROFILING_INFO_NOT_AVAILABLE = -7,
    BUILD_PROGRAM_FAILURE = -11, INVALID_VALUE = -30, INVALID_WORK_GROUP_SIZE = -54,
    PLATFORM_NOT_FOUND = -1001, PLATFORM_NAME = 0x902, TYPE_GPU = 4,
    DEVICE_TYPE = 0x1000, MAX_COMPUTE_UNITS = 0x1002, MAX_WORK_GROUP_SIZE = 0x1004,
    MAX_WORK_ITEM_SIZES = 0x1005, MAX_CLOCK_FREQUENCY = 0x100C, MAX_MEM_ALLOC_SIZE = 0x1010,
    MEM_BASE_ADDR_ALIGN = 0x1019, GLOBAL_MEM_SIZE = 0x101F, LOCAL_MEM_SIZE = 0x1023, DEVICE_NAME = 0x102B,
    DRIVER_VERSION = 0x102D, DEVICE_PROFILE = 0x102E, DEVICE_EXTENSIONS = 0x1030,
    HOST_UNIFIED_MEMORY = 0x1035, QUEUE_DEVICE = 0x1091, MEM_SIZE = 0x1102, PROGRAM_SOURCE = 0x1164,
    PROGRAM_BUILD_LOG = 0x1183, KERNEL_WORK_GROUP_SIZE = 0x11B0, EVENT_COMMAND_QUEUE = 0x11D0,
    PROFILING_COMMAND_END = 0x1283, CAPABILITY_MAJOR_NV = 0x4000, CAPABILITY_MINOR_NV = 0x4001,
};
typedef void *Handle;

// The end of the parameters of each query, and the same as arguments.
#define ANSWER size_t room, void *out, size_t *size
#define PASS room, out, size
#define REAL(name) ((__typeof__(&name))dlsym(library, #name))
#define GIVE(type, value) give(&(type){value}, sizeof(type), PASS)

int clGetPlatformInfo(Handle, uint32_t, ANSWER);
int clGetDeviceIDs(Handle, uint64_t, uint32_t, Handle *, uint32_t *);
int clGetCommandQueueInfo(Handle, uint32_t, ANSWER);
int clGetMemObjectInfo(Handle, uint32_t, ANSWER);
int clGetProgramInfo(Handle, uint32_t, ANSWER);
int clGetEventInfo(Handle, uint32_t, ANSWER);

// Where the emulated tensor cores exchange registers. Cached binaries hold the address, so it is fixed.
#define SCRATCH 0x200000000000
#define SCRATCH_BYTES (1ul << 32)

#define MAX_DEVICES 8
static void *library;
static Handle devices[MAX_DEVICES];
// Each has a space at both ends.
static char *settings[MAX_DEVICES];
static _Atomic size_t allocated;
static _Thread_local Handle rejected;

__attribute__((constructor)) static void read_settings(void) {
    library = dlopen("libOpenCL.so.1", RTLD_NOW);
    // It is cut up in place, as Khronos's loader does with its list of drivers.
    char *rest = getenv("MOCK_DEVICES") ?: strdup("");
    char drivers[8 * MAX_DEVICES + 1] = "";
    for (int index = 0; rest && index < MAX_DEVICES; index++) {
        asprintf(&settings[index], " %s ", strsep(&rest, ";"));
        strcat(drivers, index ? " pthread" : "pthread");
    }
    setenv("POCL_DEVICES", drivers, 1);
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
    if (strstr(settings[0], " nvidia=")) mmap((void *)SCRATCH, SCRATCH_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
}

static int index_of(Handle device) {
    int index = MAX_DEVICES - 1;
    while (index > 0 && devices[index] != device) index--;
    return index;
}

// The value of a setting, which is empty for a flag, or NULL. It lasts until the next call.
static char *setting(Handle device, const char *name) {
    static _Thread_local char value[256];
    const size_t length = strlen(name);
    for (const char *at = settings[index_of(device)]; (at = strstr(at, name)); at++) {
        if (at[-1] != ' ' || !strchr(" =", at[length])) continue;
        value[0] = 0;
        sscanf(at + length, "=%255s", value);
        return value;
    }
    return NULL;
}

static size_t number(Handle device, const char *name, size_t otherwise) {
    const char *value = setting(device, name);
    return value ? strtoull(value, NULL, 10) : otherwise;
}

static size_t min(size_t a, size_t b) { return a < b ? a : b; }

static int give(const void *value, size_t length, ANSWER) {
    if (out && room < length) return INVALID_VALUE;
    if (out) memcpy(out, value, length);
    if (size) *size = length;
    return 0;
}

static int give_text(const char *text, ANSWER) { return give(text, strlen(text) + 1, PASS); }

static Handle device_of(Handle queue) {
    Handle device;
    clGetCommandQueueInfo(queue, QUEUE_DEVICE, sizeof device, &device, NULL);
    return device;
}

// Only PoCL's platform shows, so that a test sees the same devices on any machine.
int clGetPlatformIDs(uint32_t room, Handle *out, uint32_t *count) {
    Handle platforms[16];
    uint32_t found = 0;
    REAL(clGetPlatformIDs)(16, platforms, &found);
    for (size_t index = 0; index < min(found, 16); index++) {
        char name[256] = "";
        clGetPlatformInfo(platforms[index], PLATFORM_NAME, sizeof name, name, NULL);
        if (strcmp(name, "Portable Computing Language")) continue;
        clGetDeviceIDs(platforms[index], UINT32_MAX, MAX_DEVICES, devices, NULL);
        if (room) *out = platforms[index];
        if (count) *count = 1;
        return 0;
    }
    return PLATFORM_NOT_FOUND;
}

int clGetDeviceInfo(Handle device, uint32_t query, ANSWER) {
#define IF_SET(which, name, type, value) \
    if (query == which && setting(device, name)) return GIVE(type, value)
    IF_SET(DEVICE_TYPE, "gpu", uint64_t, TYPE_GPU);
    IF_SET(HOST_UNIFIED_MEMORY, "discrete", uint32_t, 0);
    IF_SET(MAX_COMPUTE_UNITS, "units", uint32_t, number(device, "units", 0));
    IF_SET(MAX_CLOCK_FREQUENCY, "mhz", uint32_t, number(device, "mhz", 0));
    IF_SET(GLOBAL_MEM_SIZE, "memory", uint64_t, number(device, "memory", 0));
    IF_SET(MAX_MEM_ALLOC_SIZE, "buffer", uint64_t, number(device, "buffer", 0));
    IF_SET(LOCAL_MEM_SIZE, "local", uint64_t, number(device, "local", 0));
    IF_SET(MEM_BASE_ADDR_ALIGN, "align", uint32_t, 8 * number(device, "align", 0));
    IF_SET(CAPABILITY_MAJOR_NV, "nvidia", uint32_t, number(device, "nvidia", 0) / 10);
    IF_SET(CAPABILITY_MINOR_NV, "nvidia", uint32_t, number(device, "nvidia", 0) % 10);
    const size_t group = number(device, "group", 0);
    IF_SET(MAX_WORK_GROUP_SIZE, "group", size_t, group);
    if (query == MAX_WORK_ITEM_SIZES && group) {
        const size_t sizes[] = {group, group, group};
        return give(sizes, sizeof sizes, PASS);
    }
    if (query == DEVICE_PROFILE && setting(device, "embedded")) return give_text("EMBEDDED_PROFILE", PASS);
    // Cached binaries go by the driver's version.
    if (query == DRIVER_VERSION) return give_text(settings[index_of(device)], PASS);
    char text[256];
    if (query == DEVICE_NAME) {
        sprintf(text, "mock %d", index_of(device));
        return give_text(text, PASS);
    }
    if (query == DEVICE_EXTENSIONS) {
        strcpy(text, "cl_khr_byte_addressable_store cl_khr_global_int32_base_atomics");
        if (!setting(device, "no_fp64")) strcat(text, " cl_khr_fp64");
        if (setting(device, "int64")) strcat(text, " cles_khr_int64");
        if (setting(device, "nvidia")) strcat(text, " cl_nv_device_attribute_query");
        return give_text(text, PASS);
    }
    return REAL(clGetDeviceInfo)(device, query, PASS);
}

Handle clCreateContext(const intptr_t *properties, uint32_t count, const Handle *list, void *notify, void *data,
                       int *status) {
    if (setting(list[0], "exclusive") && flock(open("lock", O_CREAT | O_RDWR | O_CLOEXEC, 0600), LOCK_EX | LOCK_NB)) {
        *status = OUT_OF_RESOURCES;
        return NULL;
    }
    return REAL(clCreateContext)(properties, count, list, notify, data, status);
}

Handle clCreateCommandQueue(Handle context, Handle device, uint64_t properties, int *status) {
    if (!setting(device, "no_queue")) return REAL(clCreateCommandQueue)(context, device, properties, status);
    *status = OUT_OF_RESOURCES;
    return NULL;
}

static void log_event(Handle device, const char *file, const char *format, size_t value) {
    const char *path = setting(device, file);
    FILE *log = path ? fopen(path, "a") : NULL;
    if (!log) return;
    fprintf(log, "%d ", getpid());
    fprintf(log, format, value);
    fclose(log);
}

Handle clCreateBuffer(Handle context, uint64_t flags, size_t size, void *host, int *status) {
    Handle buffer = REAL(clCreateBuffer)(context, flags, size, host, status);
    if (buffer) allocated += size;
    log_event(devices[0], "allocations", "%zu\n", size);
    return buffer;
}

int clReleaseMemObject(Handle buffer) {
    size_t size = 0;
    clGetMemObjectInfo(buffer, MEM_SIZE, sizeof size, &size, NULL);
    allocated -= size;
    return REAL(clReleaseMemObject)(buffer);
}

// Frees the text, and gives a new one.
static char *replace(char *text, const char *old, const char *new) {
    char *result;
    size_t length;
    FILE *edited = open_memstream(&result, &length);
    const char *at = text;
    for (const char *next; (next = strstr(at, old)); at = next + strlen(old))
        fprintf(edited, "%.*s%s", (int)(next - at), at, new);
    fputs(at, edited);
    fclose(edited);
    free(text);
    return result;
}

// Puts a file from this folder in the place of the PTX that follows `guard`.
static char *include(char *text, const char *guard, const char *file) {
    char *directives;
    const int folder_length = strrchr(__FILE__, '/') - __FILE__;
    asprintf(&directives, "#define SCRATCH %#lx\n#define SCRATCH_BYTES %#lx\n#include \"%.*s/%s\"\n#if 0", SCRATCH,
             SCRATCH_BYTES, folder_length, __FILE__, file);
    text = replace(text, guard, directives);
    free(directives);
    return text;
}

// Loops stay rolled, since each emulated instruction has barriers, which PoCL is slow to compile.
static char *emulate_tensor_cores(char *text) {
    text = include(text, "#ifndef MMA_IS_EMULATED", "mma_emulation.cl");
    text = include(text, "#ifndef WGMMA_IS_EMULATED", "wgmma_emulation.cl");
    return replace(replace(text, "#pragma unroll", "#pragma nounroll //"), "_Pragma(\"unroll\")", "_Pragma(\"nounroll\")");
}

// tensorsh gives a program as one text.
Handle clCreateProgramWithSource(Handle context, uint32_t count, const char **texts, const size_t *lengths,
                                 int *status) {
    char *text = strndup(texts[0], lengths && lengths[0] ? lengths[0] : SIZE_MAX);
    char *new = setting(devices[0], "replace");
    const char *old = strsep(&new, ">");
    if (old) text = replace(text, old, new);
    if (strstr(text, "MMA_IS_EMULATED")) text = emulate_tensor_cores(text);
    Handle program = REAL(clCreateProgramWithSource)(context, 1, (const char **)&text, NULL, status);
    free(text);
    return program;
}

// Whether a setting that names a text applies to this program.
static int applies(Handle device, const char *name, const char *text) {
    const char *wanted = setting(device, name);
    return wanted && (*wanted == '!' ? !strstr(text, wanted + 1) : !!strstr(text, wanted));
}

// Plays the flaws of a build from source, and tells whether it fails.
static int is_rejected(const char *text, Handle device) {
    log_event(device, "log", "build\n", 0);
    usleep(1000 * number(device, "delay", 0));
    if (applies(device, "crash", text)) raise(SIGKILL);
    while (applies(device, "stall", text)) sleep(1);
    const int lacks_long = setting(device, "embedded") && !setting(device, "int64");
    const int lacks_double = setting(device, "no_fp64") != NULL;
    return applies(device, "reject", text) || (lacks_long && strstr(text, "long "))
        || (lacks_double && strstr(text, "double "));
}

int clBuildProgram(Handle program, uint32_t count, const Handle *list, const char *options, void *notify,
                   void *data) {
    size_t size = 0;
    clGetProgramInfo(program, PROGRAM_SOURCE, 0, NULL, &size);
    char *text = calloc(size + 1, 1);
    clGetProgramInfo(program, PROGRAM_SOURCE, size, text, NULL);
    rejected = *text && is_rejected(text, list[0]) ? program : NULL;
    free(text);
    if (rejected) return BUILD_PROGRAM_FAILURE;
    return REAL(clBuildProgram)(program, count, list, options, notify, data);
}

int clGetProgramBuildInfo(Handle program, Handle device, uint32_t query, ANSWER) {
    if (program == rejected && query == PROGRAM_BUILD_LOG) return give_text("error: the mock says no", PASS);
    return REAL(clGetProgramBuildInfo)(program, device, query, PASS);
}

int clGetKernelWorkGroupInfo(Handle kernel, Handle device, uint32_t query, ANSWER) {
    const int status = REAL(clGetKernelWorkGroupInfo)(kernel, device, query, PASS);
    if (status == 0 && out && query == KERNEL_WORK_GROUP_SIZE) {
        const size_t limit = min(number(device, "group", SIZE_MAX), number(device, "kernel_group", SIZE_MAX));
        *(size_t *)out = min(*(size_t *)out, limit);
    }
    return status;
}

int clEnqueueNDRangeKernel(Handle queue, Handle kernel, uint32_t rank, const size_t *offset,
                           const size_t *global, const size_t *local, uint32_t waits, const Handle *wait_list,
                           Handle *event) {
    const Handle device = device_of(queue);
    size_t items = 1;
    for (uint32_t axis = 0; local && axis < rank; axis++) items *= local[axis];
    if (items > number(device, "group", SIZE_MAX)) return INVALID_WORK_GROUP_SIZE;
    if (items > number(device, "kernel_group", SIZE_MAX) && !setting(device, "lenient"))
        return INVALID_WORK_GROUP_SIZE;
    if (allocated > number(device, "free", SIZE_MAX)) return MEM_OBJECT_ALLOCATION_FAILURE;
    log_event(device, "log", "launch %zu\n", local ? local[0] : 0);
    return REAL(clEnqueueNDRangeKernel)(queue, kernel, rank, offset, global, local, waits, wait_list, event);
}

int clGetEventProfilingInfo(Handle event, uint32_t query, ANSWER) {
    Handle queue;
    clGetEventInfo(event, EVENT_COMMAND_QUEUE, sizeof queue, &queue, NULL);
    const char *how = setting(device_of(queue), "timer") ?: "";
    const uint64_t is_end = query == PROFILING_COMMAND_END;
    if (!strcmp(how, "zero")) return GIVE(uint64_t, 0);
    if (!strcmp(how, "backwards")) return GIVE(uint64_t, 2000 - 1000 * is_end);
    if (!strcmp(how, "huge")) return GIVE(uint64_t, 1 + (is_end << 50));
    if (!strcmp(how, "tiny")) return GIVE(uint64_t, 1 + is_end);
    if (!strcmp(how, "error")) return PROFILING_INFO_NOT_AVAILABLE;
    return REAL(clGetEventProfilingInfo)(event, query, PASS);
}
