#include "saved/packets.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/arena.h"
#include "platform/crc32c.h"
#include "platform/parallel.h"

enum { CHECKSUM_BYTES = sizeof(uint32_t), HEADER_END = sizeof(uma_file_header_t) + CHECKSUM_BYTES };

static const char reading[] = "reading a saved arena";

arena_status_t uma_file_failure(int error, const char *doing)
{
    char text[64];
    const char *cure = error == ENOSPC || error == EDQUOT || error == EFBIG
                           ? "make room on the disk, or raise the quota or ulimit -f"
                           : "check the path and its permissions, or the callback";
    return uma_with_errno(error,
                          uma_fail(ARENA_ERR_SYSTEM, "system error %d (%s) while %s: %s", error,
                                   strerror_r(error, text, sizeof text), doing, cure));
}

/* ---- Writing ---- */

static arena_status_t write_bytes(const uma_writer_t *writer, const void *bytes, size_t count)
{
    UMA_ASSERT_NO_LOCK();
    errno = 0;
    return writer->write(writer->context, bytes, count)
               ? uma_file_failure(errno ? errno : EIO, "writing a saved arena")
               : ARENA_OK;
}

arena_status_t uma_write_packet(uma_writer_t *writer, char *buffer, size_t bytes)
{
    const uint32_t checksum = uma_crc32c(buffer, bytes);
    memcpy(buffer + bytes, &checksum, sizeof checksum);
    writer->sum += ++writer->packets * checksum;
    return write_bytes(writer, buffer, bytes + sizeof checksum);
}

arena_status_t uma_write_end(const uma_writer_t *writer)
{
    return write_bytes(writer, &writer->sum, sizeof writer->sum);
}

/* ---- Reading ---- */

/* What went wrong is an errno value or one of these, as a message would stay on its thread. */
enum { CUT = -1, CHANGED = -2 };

static arena_status_t status_of(int error)
{
    if (error == CUT)
        return uma_damaged("it is cut short");
    if (error == CHANGED)
        return uma_damaged("a checksum is wrong, so bytes have changed");
    if (error == ENOMEM)
        return uma_system_status(error, reading);
    return error ? uma_file_failure(error, reading) : ARENA_OK;
}

/* A negative offset means the file's own. At the end of the file it fails with errno 0. */
static int read_fully(int file, char *bytes, size_t count, off_t offset)
{
    for (size_t done = 0; done < count;) {
        errno = 0;
        const ssize_t got = offset < 0
                                ? read(file, bytes + done, count - done)
                                : pread(file, bytes + done, count - done, offset + (off_t)done);
        if (got <= 0 && errno != EINTR)
            return -1;
        done += got > 0 ? (size_t)got : 0;
    }
    return 0;
}

static int read_pipe(void *reader, void *bytes, size_t count)
{
    return read_fully(((const uma_reader_t *)reader)->file, bytes, count, -1);
}

arena_status_t uma_open_reader(uma_reader_t *reader, const char *path)
{
    *reader = (uma_reader_t){.file = open(path, O_RDONLY | O_CLOEXEC)};
    struct stat about;
    if (reader->file < 0 || fstat(reader->file, &about) != 0)
        return uma_file_failure(errno, "opening a saved arena");
    reader->file_bytes = (uint64_t)about.st_size;
    reader->read = S_ISREG(about.st_mode) ? NULL : read_pipe;
    reader->context = reader;
    return ARENA_OK;
}

void uma_close_reader(const uma_reader_t *reader)
{
    if (reader->file >= 0)
        close(reader->file);
}

static int read_bytes(const uma_reader_t *reader, void *bytes, size_t count, uint64_t offset)
{
    UMA_ASSERT_NO_LOCK();
    errno = 0;
    const int result = reader->read ? reader->read(reader->context, bytes, count)
                                    : read_fully(reader->file, bytes, count, (off_t)offset);
    if (!result)
        return 0;
    return errno ? errno : CUT;
}

/* A series of packets: the header, the map or the data. */
typedef struct section {
    uint64_t offset, first_packet, bytes;
} section_t;

static size_t packets_in(section_t section)
{
    return (section.bytes + UMA_PACKET_BYTES - 1) / UMA_PACKET_BYTES;
}

static size_t packet_bytes(section_t section, size_t index)
{
    return uma_min(section.bytes - index * UMA_PACKET_BYTES, UMA_PACKET_BYTES);
}

static section_t section_after(section_t before, uint64_t bytes)
{
    return (section_t){before.offset + before.bytes + packets_in(before) * CHECKSUM_BYTES,
                       before.first_packet + packets_in(before), bytes};
}

static const section_t header_section = {0, 1, sizeof(uma_file_header_t)};

static section_t data_section(const uma_file_header_t *header)
{
    return section_after(section_after(header_section, header->map_bytes), header->data_bytes);
}

static int read_packet(uma_reader_t *reader, section_t section, size_t index, char *buffer)
{
    const size_t bytes = packet_bytes(section, index);
    UMA_TRY(read_bytes(reader, buffer, bytes + CHECKSUM_BYTES,
                       section.offset + index * UMA_PACKET_BUFFER_BYTES));
    const uint32_t checksum = uma_crc32c(buffer, bytes);
    reader->sum += (section.first_packet + index) * checksum;
    return memcmp(buffer + bytes, &checksum, sizeof checksum) ? CHANGED : 0;
}

arena_status_t uma_read_header(uma_reader_t *reader, uma_file_header_t *header)
{
    char buffer[HEADER_END] = UMA_FILE_MAGIC;
    const int error = read_packet(reader, header_section, 0, buffer);
    if (error <= 0 && memcmp(buffer, UMA_FILE_MAGIC, sizeof header->magic) != 0)
        return uma_with_errno(EILSEQ,
                              uma_fail(ARENA_ERR_CORRUPT,
                                       "this is not a saved arena, as it lacks the "
                                       "signature: pass what arena_save() wrote, unpacked"));
    if (error)
        return status_of(error);
    memcpy(header, buffer, sizeof *header);
    const arena_status_t status = uma_check_header(header);
    const uint64_t end = section_after(data_section(header), 0).offset + sizeof reader->sum;
    if (status || reader->read || reader->file_bytes == end)
        return status;
    return reader->file_bytes < end ? status_of(CUT) : uma_damaged("bytes follow its end");
}

/* The map grows as its packets arrive, whatever the header says of its length. */
arena_status_t uma_read_map(uma_reader_t *reader, uma_file_map_t *map)
{
    const section_t section = section_after(header_section, map->header.map_bytes);
    char *buffer = malloc(UMA_PACKET_BUFFER_BYTES);
    arena_status_t status = status_of(buffer ? 0 : ENOMEM);
    for (size_t index = 0; buffer && !status && index < packets_in(section); index++) {
        status = status_of(read_packet(reader, section, index, buffer));
        if (!status)
            status = uma_append_to_map(map, buffer, packet_bytes(section, index));
    }
    free(buffer);
    UMA_TRY(status);
    UMA_TRY(uma_index_map(map));
    if (map->data_bytes != map->header.data_bytes ||
        (map->header.root && !uma_map_covers(map, map->header.root)))
        return uma_damaged("its header disagrees with its map");
    return ARENA_OK;
}

typedef struct data_job {
    uma_reader_t *reader;
    section_t section;
    uma_packet_taker_t take;
    void *context;
    atomic_size_t next;
    atomic_int error;
} data_job_t;

/* Threads take several packets at a time, so that they seldom meet in one huge page. */
enum { PACKETS_AT_ONCE = 4 };

static void read_data_packets(void *context, size_t thread)
{
    data_job_t *job = context;
    const size_t count = packets_in(job->section);
    char *buffer = malloc(UMA_PACKET_BUFFER_BYTES);
    int error = buffer ? 0 : ENOMEM;
    (void)thread;
    for (size_t index = 0; !error && !job->error; index++) {
        if (index % PACKETS_AT_ONCE == 0)
            index = atomic_fetch_add(&job->next, PACKETS_AT_ONCE);
        if (index >= count)
            break;
        error = read_packet(job->reader, job->section, index, buffer);
        if (!error && job->take)
            job->take(job->context, buffer, index * UMA_PACKET_BYTES,
                      packet_bytes(job->section, index));
    }
    if (error)
        job->error = error;
    free(buffer);
}

arena_status_t uma_read_data(uma_reader_t *reader, const uma_file_header_t *header,
                             uma_packet_taker_t take, void *context)
{
    enum { MOST_THREADS = 16 };
    data_job_t job = {reader, data_section(header), take, context, 0, 0};
    const size_t threads =
        reader->read ? 1 : uma_min(packets_in(job.section) / PACKETS_AT_ONCE + 1, MOST_THREADS);
    uma_run_in_parallel(threads, threads, read_data_packets, &job);
    uint64_t sum = 0;
    const int error =
        job.error ? job.error
                  : read_bytes(reader, &sum, sizeof sum, section_after(job.section, 0).offset);
    return status_of(!error && sum != reader->sum ? CHANGED : error);
}
