/* Usage: nvrtc FILE OPTION...
 * Compiles a file with NVRTC, as CuPy's RawKernel does. Any diagnostic is a failure. */
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments)
{
    static char source[1 << 16], log[1 << 20];
    FILE *file = count > 1 ? fopen(arguments[1], "r") : NULL;
    if (!file || !fread(source, 1, sizeof source - 1, file) || !feof(file)) {
        fputs("usage: nvrtc FILE OPTION..., with a file of under 64 KiB\n", stderr);
        return 2;
    }
    nvrtcProgram program = NULL;
    nvrtcResult result = nvrtcCreateProgram(&program, source, arguments[1], 0, NULL, NULL);
    if (result == NVRTC_SUCCESS)
        result = nvrtcCompileProgram(program, count - 2, (const char *const *)arguments + 2);
    size_t log_bytes = 0;
    nvrtcGetProgramLogSize(program, &log_bytes);
    if (log_bytes <= sizeof log)
        nvrtcGetProgramLog(program, log);
    printf("%s%s\n", log, nvrtcGetErrorString(result));
    return result == NVRTC_SUCCESS && log_bytes <= 1 ? EXIT_SUCCESS : EXIT_FAILURE;
}
