#include "backend/tracker.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>

#include "backend/subpage_kernel.h"
#include "base/mutex.h"

static void start_watch(uma_tracker_t *tracker)
{
    const int error = uma_open_write_watch(&tracker->watch);
    const char *cure = "the process may be short of memory, descriptors or threads";
    if (error == EPERM || error == EACCES || error == ENOSYS)
        cure =
            "let the process use userfaultfd and /proc/self/pagemap, which containers may forbid";
    else if (error == EINVAL || error == ENOTTY || error == ENOTSUP)
        cure = "that needs Linux 6.7 or later";
    tracker->has_watch = !error;
    snprintf(tracker->why_no_watch, sizeof tracker->why_no_watch,
             "the host's writes cannot be tracked (system error %d): %s", error, cure);
}

/* A signal can cut a long request short. */
static bool draw_key(char *key)
{
    for (size_t done = 0; done < UMA_SUBPAGE_KEY_BYTES;) {
        const ssize_t count = getrandom(key + done, UMA_SUBPAGE_KEY_BYTES - done, 0);
        if (count < 0 && errno != EINTR)
            return false;
        done += count < 0 ? 0 : (size_t)count;
    }
    return true;
}

static int load_kernel(uma_tracker_t *tracker, const char *text, const char *key,
                       arena_stream_t stream)
{
    void *device_key = NULL;
    UMA_TRY(uma_driver.load_kernel(&tracker->kernel, text, UMA_SUBPAGE_KERNEL_NAME));
    UMA_TRY(uma_cuda.allocate(&device_key, UMA_SUBPAGE_KEY_BYTES));
    tracker->key = device_key;
    int error = uma_cuda.copy(device_key, key, UMA_SUBPAGE_KEY_BYTES, UMA_UPLOAD, stream);
    return error ? error : uma_cuda.wait_for_stream(stream);
}

static void start_kernel(uma_tracker_t *tracker, const uma_gpu_t *gpu, arena_stream_t stream)
{
    char key[UMA_SUBPAGE_KEY_BYTES], *text = uma_subpage_kernel_text();
    const char *obstacle = NULL;
    if (!gpu->reaches_pins)
        obstacle = "this GPU's kernels cannot reach pinned memory at the host's addresses";
    else if (!text || !draw_key(key))
        obstacle = "the system gave no memory or no random key for the library's kernel";
    const int error = obstacle ? 0 : load_kernel(tracker, text, key, stream);
    free(text);
    tracker->has_kernel = !obstacle && !error;
    if (obstacle)
        snprintf(tracker->why_no_kernel, sizeof tracker->why_no_kernel, "%s", obstacle);
    else if (error)
        snprintf(tracker->why_no_kernel, sizeof tracker->why_no_kernel,
                 "the library's kernel did not load: CUDA error %d (%s)", error,
                 uma_cuda.error_text(error));
}

void uma_start_tracker(uma_tracker_t *tracker, const uma_gpu_t *gpu, arena_stream_t stream)
{
    UMA_ASSERT_NO_LOCK();
    start_watch(tracker);
    start_kernel(tracker, gpu, stream);
}

void uma_stop_tracker(uma_tracker_t *tracker, uma_context_t context)
{
    if (tracker->has_watch)
        uma_close_write_watch(&tracker->watch, context == UMA_CONTEXT_FORKED);
    if (context != UMA_CONTEXT_ALIVE)
        return;
    /* Freeing comes first: it waits for kernels without shutting the service thread out of CUDA. */
    if (tracker->key)
        uma_cuda.release(tracker->key);
    if (tracker->kernel.module)
        uma_driver.unload_kernel(&tracker->kernel);
}

const char *uma_tracking_obstacle(const uma_tracker_t *tracker, arena_side_t to)
{
    if (to == ARENA_ON_HOST)
        return tracker->has_kernel ? "" : tracker->why_no_kernel;
    if (!tracker->has_watch)
        return tracker->why_no_watch;
    return tracker->fears_pins ? "the process has pinned memory for RDMA, io_uring or the like, "
                                 "whose writes cannot be tracked"
                               : "";
}
